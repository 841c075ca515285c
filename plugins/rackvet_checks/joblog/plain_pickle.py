"""Reading a pickle that a user gave. The stock unpickler would run the code in it, so this builds plain data only."""

import pickletools
from typing import Any

_VALUES = {
    *("BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "NONE"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINBYTES", "SHORT_BINBYTES"),
}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def load_plain(content: bytes) -> Any:
    """Dictionaries, lists, text and numbers; a tuple becomes a list. Raises ValueError, TypeError or LookupError."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def taken(start: int) -> list[Any]:
        items, stack[start:] = stack[start:], []
        return items

    for opcode, value, _ in pickletools.genops(content):
        name = opcode.name
        if name in _VALUES:
            stack.append(value)
        elif name in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            memo[len(memo) if value is None else value] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[value])
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name in ("NEWTRUE", "NEWFALSE"):
            stack.append(name == "NEWTRUE")
        elif name in _TUPLES or name == "TUPLE":
            stack.append(taken(marks.pop() if name == "TUPLE" else len(stack) - _TUPLES[name]))
        elif name in ("APPEND", "APPENDS"):
            items = taken(-1 if name == "APPEND" else marks.pop())
            stack[-1].extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = taken(-2 if name == "SETITEM" else marks.pop())
            stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"it holds more than plain data ({name})")
    return stack.pop()
