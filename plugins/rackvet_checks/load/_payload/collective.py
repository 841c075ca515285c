"""An all-reduce through libnccl, with no MPI. Each GPU's process is a rank."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_void_p
from typing import Any

from arithmetic import SEED
from crew import Crew, Worker, say
from driver import Failure, Library, giga_per_second
from memory import ALL_BITS, GIB, fill, finds_planted_word, verify

UINT32, SUM = 3, 0  # ncclDataType_t, ncclRedOp_t
TOP_BIT, FILLER = 0x80000000, 0x5A5A5A5A
WITHIN_NODE, BETWEEN_NODES = 2 * GIB, 8 * GIB
BATCHES, BATCH = 3, 5


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", c_ubyte * 128),)


SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ncclGetErrorString": (c_int,),
    "ncclGetVersion": (c_void_p,),
    "ncclGetUniqueId": (c_void_p,),
    "ncclCommInitRank": (c_void_p, c_int, UniqueId, c_int),
    "ncclAllReduce": (c_void_p, c_void_p, c_size_t, c_int, c_int, c_void_p, c_void_p),
    "ncclCommDestroy": (c_void_p,),
}


class Nccl(Library):
    def explain(self, status: int) -> str:
        function = self.function("ncclGetErrorString")
        function.restype = c_char_p
        return str(function(status).decode())


def find_nccl(library: str) -> None:
    with suppress(Failure):
        say("libnccl", version=Nccl(library, SIGNATURES).get(c_int, "ncclGetVersion"))


def set_meeting(address: str | None) -> None:
    """Before any worker starts. With NCCL_COMM_ID, each node makes the same id by itself, and rank 0 listens there."""
    os.environ.pop("NCCL_COMM_ID", None)
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    if address:  # in an NVLink rack, the traffic would otherwise stay off the network
        os.environ.update(NCCL_COMM_ID=address, NCCL_DEBUG="INFO", NCCL_MNNVL_ENABLE="0")
        os.environ.pop("NCCL_DEBUG_FILE", None)
        os.environ.setdefault("NCCL_SOCKET_RETRY_CNT", "50")  # two minutes, for the slowest login


def collective(crew: Crew, library: str, place: int, nodes: int) -> None:
    """`place` is this node's among the `nodes`, which all have as many GPUs."""
    gpus = len(crew.members)
    crew.ask(load_nccl, library, WITHIN_NODE if nodes == 1 else BETWEEN_NODES, together=True)
    for identity in crew.ask(make_id, only=list(crew.members)[:1], together=True).values():
        crew.ask(all_reduce, identity, place * gpus, nodes * gpus, together=True)


def load_nccl(worker: Worker, library: str, size: int) -> None:
    nccl = Nccl(library, SIGNATURES)
    worker.kept.update(nccl=nccl, size=size, given=worker.gpu.allocate(size), summed=worker.gpu.allocate(size))


def make_id(worker: Worker) -> bytes:
    return shared_id(worker.kept["nccl"])


def shared_id(nccl: Nccl) -> bytes:
    """Some versions, such as 2.19, put a random word beside NCCL_COMM_ID's address, and refuse ranks with another."""
    first = bytes(nccl.get(UniqueId, "ncclGetUniqueId"))
    if "NCCL_COMM_ID" not in os.environ:
        return first
    second = bytes(nccl.get(UniqueId, "ncclGetUniqueId"))
    words = [(first[at : at + 8], second[at : at + 8]) for at in range(0, len(first), 8)]
    return b"".join(one if one == other else b"rackvet." for one, other in words)


def contribution(rank: int, ranks: int) -> tuple[int | None, int]:
    """A pattern's seed and the bits to invert in it, or None and a word. All of them add up to the usual pattern.

    A pattern and its inverse add up to -1, and inverting the top bit adds 2**31. The last rank makes up for both. So
    every rank's part counts, and the sum depends on the address.
    """
    pairs = (ranks - 2) // 2
    if rank == 0:
        return SEED, TOP_BIT if ranks > 1 else 0
    if rank <= 2 * pairs:
        return SEED + (rank + 1) // 2, ALL_BITS * (rank % 2)
    if rank < ranks - 1:
        return None, FILLER
    return None, (TOP_BIT + pairs - FILLER * (ranks % 2)) & ALL_BITS


def all_reduce(worker: Worker, identity: bytes, first_rank: int, ranks: int) -> None:
    gpu, rank = worker.gpu, first_rank + worker.index
    nccl, size, given, summed = (worker.kept[name] for name in ("nccl", "size", "given", "summed"))
    seed, bits = contribution(rank, ranks)
    if seed is None:
        gpu.set_words(given, size, bits)
    else:
        fill(gpu, given, size, seed, bits)
    group = nccl.get(c_void_p, "ncclCommInitRank", ranks, UniqueId.from_buffer_copy(identity), rank)

    def reduce(times: int) -> None:
        for _ in range(times):
            nccl.call("ncclAllReduce", given, summed, size // 4, UINT32, SUM, group, None)

    seconds, wrong = [], 0
    for _ in range(BATCHES):
        worker.is_alive()
        gpu.set_words(summed, size)
        reduce(1)  # brings the ranks into step
        seconds.append(gpu.timed(reduce, BATCH) / BATCH)
        wrong += verify(gpu, summed, size).wrong
    worker.report(
        "all-reduce",
        ranks=ranks,
        size_bytes=size,
        bus_gb_s=giga_per_second(size * 2 * (ranks - 1) / ranks, min(seconds)),
        wrong=wrong,
        plant_found=finds_planted_word(gpu, summed, size),
    )
    nccl.call("ncclCommDestroy", group)
