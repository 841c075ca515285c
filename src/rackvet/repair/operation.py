"""What the commands that act share: the scheduler, the journal, the locks and the account that they give."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from rackvet.config.settings import Settings
from rackvet.model.errors import ConfigError
from rackvet.model.nodeset import expand, fold, natural_key
from rackvet.model.recording import Recording
from rackvet.model.result import Status
from rackvet.model.run import Run
from rackvet.repair.candidates import passed_over, silenced_now, summarise
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.guards import cap_for, over_cap, require_fresh
from rackvet.repair.hook_record import record
from rackvet.repair.journal_writer import Journal, Stopped
from rackvet.repair.recovery import open_elsewhere
from rackvet.report.json_report import plain
from rackvet.scheduler import SchedulerError, open_scheduler
from rackvet.store.database import Database
from rackvet.store.locks import locked
from rackvet.store.opening import open_run


class Operation(ExitStack):
    """Nodes stay locked until it is closed."""

    def __init__(
        self,
        settings: Settings,
        show: Callable[[str], object],
        *,
        apply: bool,
        take_over: bool,
        max_nodes: int | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.apply = apply
        self.take_over = take_over
        self.database = Database()
        self.journal = Journal(self.database)
        self.exit_code = 0
        self._show = show
        self._max_nodes = max_nodes

    def say(self, nodes: str | None, text: str) -> None:
        self._show(plain(f"{nodes}  {text}" if nodes else text))

    def complain(self, nodes: str | None, text: str) -> None:
        """For what is left undone. A plan only tells of it."""
        self.say(nodes, text)
        self.exit_code |= self.apply

    @contextmanager
    def attending(self, node: str) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            self.complain(node, str(stop))

    def claim(self, node: str, until: ExitStack | None = None) -> None:
        if self.apply:
            try:
                (until or self).enter_context(locked(self.database, f"node-{node}"))
            except BlockingIOError:
                raise Stopped("another rackvet is at work on it") from None

    @contextmanager
    def counting(self) -> Iterator[None]:
        """From reading the scheduler to the last drain, so that commands that share a state folder take turns."""
        with locked(self.database, "cap", wait=True) if self.apply else ExitStack():
            yield

    def ownership(self) -> DrainOwnership | None:
        """None only where the site has said that it has no scheduler."""
        scheduler = open_scheduler(self.settings, implied=True)
        if not scheduler and self.settings.scheduler is None:
            raise ConfigError(
                "the site settings have to say what hands out the nodes: `scheduler: slurm|kubernetes|none`"
            )
        try:
            ownership = (
                DrainOwnership(scheduler, self.journal, self.cap, take_over=self.take_over) if scheduler else None
            )
        except SchedulerError as error:
            raise SchedulerError(f"nothing was done, since the scheduler could not be read: {error}") from None
        if ownership:
            record(self.database, ownership.states)
        return ownership

    def required_ownership(self) -> DrainOwnership:
        if ownership := self.ownership():
            return ownership
        raise ConfigError("the site settings say `scheduler: none`, so no node can be drained")

    def open(self, name: str) -> Recording:
        recording = open_run(name)
        require_fresh(recording.run, self.settings.repair)
        return replace(recording, run=silenced_now(recording.run, self.database))

    def chosen(self, recording: Recording, include: Sequence[str], also: Set[str] = frozenset()) -> list[str]:
        """The nodes that -w names, by the groups that the run had. Tells of the run, and of what gets no action."""
        run = recording.run
        groups = {group: expand(members, {}) for group, members in recording.plan.groups.items()}
        known = run.profiles.keys() | also
        nodes = {name for nodeset in include for name in expand(nodeset, groups)} if include else known
        if not nodes:
            raise ConfigError("the node set has no node")
        if strangers := nodes - known:
            raise ConfigError(f"{fold(strangers)} was not in run {run.id}")
        self.say(None, f"Run {run.id} of {run.runbook} looked at {fold(run.profiles)}.")
        for where, finding, why in passed_over(run, nodes):
            is_open = finding.status is Status.FAIL and not finding.lead.silence
            (self.complain if is_open else self.say)(where, f"{summarise([finding.lead])}; no action, since {why}")
        self._tell_of_other_failures(run, nodes if include else None)
        return sorted(nodes, key=natural_key)

    def _tell_of_other_failures(self, run: Run, nodes: Set[str] | None) -> None:
        by_summary = defaultdict(set)
        for result in open_elsewhere(self.database, run):
            if nodes is None or result.node in nodes:
                by_summary[summarise([result])].add(str(result.node))
        for summary, failing in by_summary.items():
            self.say(fold(failing), f"{summary}; still open from another run, and this one did not look at it")

    def may_go_on(self, wanted: Set[str], held: Set[str], cluster_size: int) -> bool:
        """The last word on a plan."""
        if refusal := over_cap(wanted, held, self.cap(cluster_size)):
            self.say(None, refusal)
            self.exit_code = 1
            return False
        return self.is_applied(bool(wanted))

    def cap(self, cluster_size: int) -> int:
        return self._max_nodes or cap_for(cluster_size, self.settings.repair)

    def is_applied(self, has_work: bool) -> bool:
        if not has_work:
            self.say(None, "Nothing to do.")
        elif not self.apply:
            self.say(None, "This is the plan, and nothing was changed. Add --apply to carry it out.")
        return has_work and self.apply
