"""libnccl. The nodes of an all-reduce really meet, on a Unix socket, and go at the pace of the slowest."""

import os
import socket
import time
import zlib
from contextlib import ExitStack
from ctypes import Structure, addressof, c_int, c_ubyte, c_uint64, create_string_buffer, memmove
from pathlib import Path
from typing import Annotated, Any

from rackvet_sim.cuda.libcuda import RIGHT, Cuda
from rackvet_sim.cuda.library import Int, StandIn, Status, Wide, put

SYSTEM_ERROR, INVALID_ARGUMENT = 2, 4
ERRORS = {1: "unhandled cuda error", 2: "unhandled system error", 4: "invalid argument"}
MEETING_SECONDS = 120


class UniqueId(Structure):
    _fields_ = (("internal", c_ubyte * 128),)


class Nccl(StandIn):
    def __init__(self, cuda: Cuda) -> None:
        self._cuda, self._node = cuda, cuda.node
        self._ranks, self._speed = 0, float(cuda.node["all_reduce"])

    def planted(self, function: str) -> Any:
        return self._cuda.planted(function)

    def ncclGetErrorString(self, status: Int) -> int:
        self._text = create_string_buffer(ERRORS.get(status, "unknown result code").encode())
        return addressof(self._text)

    def ncclGetVersion(self, result: Wide) -> None:
        put(result, c_int, 21903)

    def ncclGetUniqueId(self, result: Wide) -> None:
        """As in 2.19: a random word, which all ranks have to share, and then where they meet."""
        memmove(result, os.urandom(8) + os.environ.get("NCCL_COMM_ID", "here").encode().rjust(120), 128)

    def ncclCommInitRank(self, result: Wide, ranks: Int, identity: Annotated[Any, UniqueId], rank: Int) -> None:
        gpus, place = len(self._cuda.gpus), bytes(identity)[8:].strip()
        if not 0 <= rank < ranks or rank % gpus != self._cuda.current or (place == b"here") != (ranks == gpus):
            raise Status(INVALID_ARGUMENT)
        self._ranks = ranks
        put(result, c_uint64, 1)
        if ranks > gpus:
            speed, way = Path(self._node["network"]).read_text().split()
            name = f"\0rackvet-sim-{zlib.crc32(self._node['cluster'].encode() + bytes(identity))}"
            self._speed = float(speed) if rank % gpus else _meet(name, rank // gpus, ranks // gpus, float(speed))
            if os.environ.get("NCCL_DEBUG") == "INFO":
                os.write(1, f"node:1:1 [0] NCCL INFO Channel 00/0 : {rank}[0] -> 0[0] [send] via {way}\n".encode())

    def ncclAllReduce(
        self, given: Wide, summed: Wide, count: Wide, kind: Int, operation: Int, group: Wide, stream: Wide
    ) -> int:
        self._cuda.memory(summed, 4 * count).hold(RIGHT, self._cuda.gpu.get("wrong_sums", ()))
        self._cuda.spend(4 * count * 2 * (self._ranks - 1) / self._ranks, self._speed)
        return 0 if (kind, operation, group) == (3, 0, 1) else INVALID_ARGUMENT

    def ncclCommDestroy(self, group: Wide) -> None:
        pass


def _meet(name: str, place: int, nodes: int, speed: float) -> float:
    """One rank speaks for each node. Returns the lowest speed."""
    with ExitStack() as stack:
        own = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        if place:
            give_up = time.monotonic() + MEETING_SECONDS
            while own.connect_ex(name):
                if time.monotonic() > give_up:
                    raise Status(SYSTEM_ERROR)
                time.sleep(0.1)
            own.send(f"{place} {speed}".encode())
            return float(own.recv(64))
        own.bind(name)
        own.listen(nodes)
        others = [stack.enter_context(own.accept()[0]) for _ in range(nodes - 1)]
        speeds = {0: speed} | {int(n): float(said) for n, said in (other.recv(64).split() for other in others)}
        if sorted(speeds) != list(range(nodes)):
            raise Status(INVALID_ARGUMENT)
        for other in others:
            other.send(str(min(speeds.values())).encode())
        return min(speeds.values())
