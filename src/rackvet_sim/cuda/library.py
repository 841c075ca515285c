"""A Python object as a C library. Its calls pass through libffi, so a caller with wrong types gets wrong values."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from ctypes import CFUNCTYPE, c_int, c_int64, c_uint, c_uint64, c_void_p, cast
from typing import Annotated, Any

Int = Annotated[int, c_int]
Unsigned = Annotated[int, c_uint]
Wide = Annotated[int, c_uint64]  # a pointer, a handle or a size
UNKNOWN = 999


class Status(Exception):
    """Raised to return an error."""


def put(address: int, kind: Any, value: float | bytes) -> None:
    kind.from_address(address).value = value


class StandIn:
    """A subclass has a method for each function, whose annotations give the C types."""

    def planted(self, function: str) -> int | str | None:
        """What to do in its place: return this status, "hang" or "crash". An "absent" function is not exported."""
        raise NotImplementedError


class Exports:
    def __init__(self, library: StandIn) -> None:
        self._library = library

    def __getattr__(self, name: str) -> Any:
        method: Callable[..., int | None] = getattr(self._library, name)
        if self._library.planted(name) == "absent":
            raise AttributeError(name)
        kinds = [kind.__metadata__[0] for key, kind in method.__annotations__.items() if key != "return"]
        callback = CFUNCTYPE(c_int64, *kinds)(lambda *arguments: self._call(name, method, arguments))
        function = CFUNCTYPE(c_int)(cast(callback, c_void_p).value or 0)  # as untyped as one from a real library
        vars(self).update({name: function, f"_{name}": callback})
        return function

    def _call(self, name: str, method: Callable[..., int | None], arguments: tuple[Any, ...]) -> int:
        planted = self._library.planted(name)
        while planted == "hang":
            signal.pause()
        if planted == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            return int(planted or method(*arguments) or 0)
        except Status as status:
            return int(status.args[0])
        except Exception:  # ctypes would return 0
            traceback.print_exc(file=sys.stderr)
            return UNKNOWN
