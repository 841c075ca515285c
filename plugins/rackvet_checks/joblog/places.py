"""From ranks, tasks, addresses and files to hosts."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from rackvet.api import SchedulerJob
from rackvet_checks.joblog.clues import Attempt, Clue, Writer

K = TypeVar("K")
_MOST_RANKS_A_NODE = 16
_INTERFACE = re.compile(r"-(?:ib|hsn|eth|bond|opa)\d?$")  # dgx01-ib0 is an address of dgx01


def unambiguous(pairs: Iterable[tuple[K | None, str | None]]) -> dict[K, str]:
    hosts: dict[K, set[str]] = defaultdict(set)
    for key, host in pairs:
        if key is not None and host:
            hosts[key].add(host)
    return {key: found.pop() for key, found in hosts.items() if len(found) == 1}


class Places:
    """`aliases` maps the names and addresses of the nodes at hand, in lower case, to the nodes."""

    def __init__(self, attempt: Attempt, job: SchedulerJob | None, aliases: Mapping[str, str]) -> None:
        self._attempt = attempt
        self._job = job
        self._aliases = aliases
        self._addresses = unambiguous((a, host) for a, hosts in attempt.addresses.items() for host in hosts)
        self.derived: dict[str, str] = {}  # by host, how it was worked out, where no line says it
        seen = [*attempt.places, *(clue.writer for clue in attempt.clues)]
        reported = [(task, clue.writer.host) for clue in attempt.clues if clue.cause != "behind" for task in clue.tasks]
        self._tasks = unambiguous(
            (task, self.name(host)) for task, host in (*reported, *((one.task, one.host) for one in seen))
        )
        self._ranks = unambiguous((one.rank, self._stated(one)) for one in seen)
        self._placed = {one.rank for one in seen if self._stated(one)}  # also those that lines put on two hosts
        self._gpus = {one.rank: one.gpu for one in seen if one.rank is not None and one.gpu is not None}
        self._task_count = max([attempt.tasks, *(one.task + 1 for one in seen if one.task is not None)])
        self._has_host_files = len({hosts[0] for hosts in attempt.file_hosts.values() if len(hosts) == 1}) > 1
        self.hosts = set(filter(None, (*(self.name(one.host) for one in seen), *(job.nodes if job else ()))))
        self.ranks = max([attempt.ranks, *(one.rank + 1 for one in seen if one.rank is not None)])
        self._layouts = self._fitting_layouts()
        if len(self._layouts) == 1 and not attempt.ranks:  # the last rank may never have spoken
            self.ranks += -self.ranks % next(iter(self._layouts))

    def _fitting_layouts(self) -> dict[int, dict[int, str]]:
        """Each number of ranks a node that fits the known ranks, with the host of each such block that has one."""
        hosts = set(self._ranks.values())
        reported = [clue.writer for clue in self._attempt.clues if clue.cause == "exit"]
        local = {one.rank: one.gpu for one in reported if one.rank is not None and one.gpu is not None}
        layouts = {}
        for size in range(1, _MOST_RANKS_A_NODE + 1) if len(hosts) > 1 else ():
            blocks = {(rank // size, host) for rank, host in self._ranks.items()}
            if len(blocks) == len(dict(blocks)) == len(hosts) and all(r % size == at for r, at in local.items()):
                layouts[size] = dict(blocks)
        covering = {size: blocks for size, blocks in layouts.items() if size * len(hosts) >= self.ranks}
        return covering if covering and (len(hosts) > 2 or len(hosts) == self._task_count) else layouts

    def name(self, host: str | None) -> str | None:
        if not host:
            return None
        said = self._addresses.get(host) or _INTERFACE.sub("", host)
        return self._aliases.get(host.lower()) or self._aliases.get(said.lower(), said)

    def gpu_of(self, writer: Writer) -> int | None:
        return writer.gpu if writer.gpu is not None or writer.rank is None else self._gpus.get(writer.rank)

    def of_rank(self, rank: int) -> str | None:
        gpus = sum(map(len, self._job.gpus.values())) if self._job else 0
        count = self._attempt.ranks or (gpus if self.ranks <= gpus else 0)
        return self._ranks.get(rank) or self._spread(rank, count, "rank") or self._beside_its_neighbours(rank)

    def of_task(self, task: int) -> str | None:
        is_whole = self._job and self._task_count in (len(self._job.nodes), sum(map(len, self._job.gpus.values())))
        return self._tasks.get(task) or self._spread(task, self._task_count if is_whole else 0, "task")

    def of(self, clue: Clue) -> str | None:
        """The host that wrote it."""
        writer = clue.writer
        if host := self._stated(writer) or (None if writer.rank is None else self._ranks.get(writer.rank)):
            return host
        if self._job and len(self._job.nodes) == 1:
            return self._job.nodes[0]
        if clue.name == "ended-by-node-failure":
            return None
        for text in (clue.text, clue.file):
            words = re.findall(r"[\w-]+", text) + re.findall(r"[A-Za-z0-9]+", text)
            if len(named := {self._aliases.get(word.lower(), word) for word in words} & self.hosts) == 1:
                return named.pop()
        by_task = None if writer.task is None else self.of_task(writer.task)
        return by_task or (None if writer.rank is None else self.of_rank(writer.rank)) or self._of_file(clue.file)

    def _stated(self, writer: Writer) -> str | None:
        return self.name(writer.host) or (None if writer.task is None else self._tasks.get(writer.task))

    def _of_file(self, file: str) -> str | None:
        """One of several files that each have one host. A lone file may be all nodes', with one node's debug lines."""
        by_file = self._attempt.file_hosts
        return self.name(by_file[file][0]) if self._has_host_files and len(by_file.get(file, ())) == 1 else None

    def _beside_its_neighbours(self, rank: int) -> str | None:
        hosts = {blocks.get(rank // size) for size, blocks in self._layouts.items()}
        if rank in self._placed or len(hosts) != 1 or not (host := hosts.pop()):
            return None
        self.derived.setdefault(host, f"derived from rank {rank}, whose neighbours ran there")
        return host

    def _spread(self, index: int, count: int, what: str) -> str | None:
        """Launchers give each node of a job an equal block."""
        nodes = self._job.nodes if self._job else ()
        if not nodes or index >= count or count % len(nodes):
            return None
        host = nodes[index // (count // len(nodes))]
        self.derived.setdefault(host, f"derived from {what} {index}, at {count // len(nodes)} a node")
        return host
