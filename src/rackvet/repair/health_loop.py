"""`rackvet gate --hook`: a node drains itself when it is unfit, and resumes itself once it is well."""

import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

from rackvet.config.settings import Settings
from rackvet.engine.gate import Decision
from rackvet.model.duration import format_duration
from rackvet.model.journal import Deed, Ending, Fault
from rackvet.model.result import Result, Status
from rackvet.model.scheduling import NodeState
from rackvet.repair.cap_claims import note, place_under_the_cap
from rackvet.repair.drain_ownership import DrainOwnership
from rackvet.repair.guards import OWN_BOOT_ID, cap_for
from rackvet.repair.hook_record import SLURM_SECONDS, HookDrain, Outlook, Trail, hook_drain, record, sealed_drain
from rackvet.repair.journal_writer import HookJournal, Stopped
from rackvet.repair.rules import Rule, needs_technician, rules
from rackvet.report.gate_line import reason_of
from rackvet.scheduler import SchedulerError
from rackvet.scheduler.slurm import Slurm
from rackvet.store.database import Database, StoreError
from rackvet.store.journal_table import load_journal
from rackvet.store.locks import locked

EPILOG_PAUSES = (5.0, 15.0)  # a killed process can take this long to give its GPU memory back
_SHORTEST_LOOK = 5.0

Look = Callable[[bool], Decision]  # the argument: whether the node has no job, so that every GPU has to be idle


class Hook:
    """One call of a Prolog, an Epilog or the health check."""

    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self._node = os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
        self._slurm = Slurm(SLURM_SECONDS)
        self._database = Database(patience=1, warn=lambda message: None)
        self._well_file = self._database.path.with_name(f"well-{self._node}")
        self._cap_allows = False  # whether a drain of this node is known to be allowed

    def run(self, look: Look, ends: float) -> Decision:
        """`ends` is for the looking. A Prolog or Epilog asks Slurm nothing about a node that is fit."""
        look = partial(self._with_shared_faults, look)
        if self._name == "health-check":
            return self._health_check(look)
        decision = look(False)
        for pause in EPILOG_PAUSES if self._name == "epilog" else ():
            if (
                decision.unfit
                and _all_match(rules().leftovers, decision)
                and time.monotonic() + pause + _SHORTEST_LOOK < ends
            ):
                time.sleep(pause)
                decision = look(False)
        return self._take_out(decision) if decision.unfit else decision

    def _with_shared_faults(self, look: Look, no_jobs: bool) -> Decision:
        """What is usually the cluster's fault, such as a dead mount, may be this node's. The cap bounds a mistake."""
        decision, globs = look(no_jobs), self._settings.health.drain
        usual = rules().drained_though_shared if self._name == "health-check" else ()

        def is_wanted(check: str, result: Result) -> bool:
            return any(r.matches(check, result) for r in usual) if globs is None else _is_among(globs, check, result)

        failures = (found for found in decision.doubts if found.status is Status.FAIL)
        wanted = [found for found in failures if is_wanted(decision.names[found.lead.check], found.lead)]
        return replace(decision, unfit=[*decision.unfit, *wanted])

    def _health_check(self, look: Look) -> Decision:
        was_well = self._forget_being_well()  # first, so that a check which is killed starts the wait again
        try:
            state = self._slurm.state(self._node)
        except SchedulerError as error:
            decision = look(False)
            return self._take_out(decision) if decision.unfit else replace(decision, remark=str(error))
        drain = sealed_drain(self._node, state)
        decision = look(bool(drain) and not state.busy)
        if decision.unfit:
            return self._take_out(decision)
        if not drain:
            return decision
        try:
            self._require_well(drain, state, decision)
            self._require_patience(drain, was_well)
            self._resume(drain)
        except (Stopped, SchedulerError, OSError) as stop:
            return replace(decision, remark=f"stays drained: {stop}")
        return replace(decision, remark="resumed")

    def _take_out(self, decision: Decision) -> Decision:
        """If scontrol fails, a Prolog's or Epilog's exit of 1 still has Slurm drain the node, which no guard sees."""
        self._forget_being_well()
        results = (result for found in decision.unfit for result in found.results)
        past_cap = any(_is_among(self._settings.health.past_cap, decision.names[r.check], r) for r in results)
        self._cap_allows = past_cap
        try:
            with self._alone():
                return replace(decision, remark=self._drain(decision, past_cap))
        except (Stopped, SchedulerError) as stop:
            slurm_may_drain = self._cap_allows and isinstance(stop, SchedulerError) and self._name != "health-check"
            return replace(decision, remark=str(stop), is_spared=not slurm_may_drain)

    def _drain(self, decision: Decision, past_cap: bool) -> str:
        state = self._slurm.state(self._node)
        self._cap_allows |= state.drained
        earlier = sealed_drain(self._node, state)
        if state.drained and not hook_drain(self._node, state):
            return f"already drained by {state.by or 'someone'}"
        drain = self._drain_for(decision, earlier, state)
        if earlier and (_checks(drain), drain.outlook) == (_checks(earlier), earlier.outlook):
            return "already drained"
        with ExitStack() as stack:
            if not (state.drained or past_cap):
                place = place_under_the_cap(self._slurm, self._node, self._settings.repair)
                self._cap_allows = stack.enter_context(place)
            ownership = self._ownership(past_cap)
            ownership.drain_with(self._node, drain.reason, drain.run_id, drain.faults)
            note(self._slurm, self._node, lambda trail: replace(trail.with_drain(drain), claimed=None))
        return "drained" if drain.outlook is Outlook.CLEARS else "drained until a person resumes it"

    def _drain_for(self, decision: Decision, earlier: HookDrain | None, state: NodeState) -> HookDrain:
        """A drain that is already there keeps its faults, and its outlook only ever gets worse."""
        results = [result for finding in decision.unfit for result in finding.results]
        faults = tuple(
            Fault(r.check, None, Status.FAIL, for_technician=needs_technician(decision.names[r.check], r))
            for r in results
        )
        is_safe = all(self._is_safe_to_clear(decision.names[result.check], result) for result in results)
        summary = reason_of(decision.unfit)
        if earlier:
            worse = replace(earlier, faults=(*earlier.faults, *faults))
            is_kept = is_safe or earlier.outlook is not Outlook.CLEARS
            return worse if is_kept else replace(worse, summary=summary, outlook=Outlook.STAYS)
        # What a bare `Prolog error` was for is not known, so nothing can show that it has gone.
        outlook = Outlook.CLEARS if is_safe and not state.drained else Outlook.STAYS
        faults += older.faults if (older := hook_drain(self._node, state)) else ()
        past = self._past_drains(state)
        now = max([int(time.time()), *(began + 1 for began in past)])  # it also names the drain
        health = self._settings.health
        if (count := 1 + sum(now - began < health.flap_window for began in past)) >= health.flap_drains:
            summary, outlook = f"out {count} times in {format_duration(health.flap_window)}; {summary}", Outlook.FLAPS
        return HookDrain(self._node, self._name, now, summary, faults, outlook)

    def _is_safe_to_clear(self, check: str, result: Result) -> bool:
        health = self._settings.health
        is_usually = any(rule.matches(check, result) for rule in rules().safe_to_clear)
        return not _is_among(health.keep, check, result) and (is_usually or _is_among(health.resume, check, result))

    def _past_drains(self, state: NodeState) -> set[int]:
        """When each began. A node with no disk has only its Comment, and one whose Comment is taken only its disk."""
        began = {drain.began for drain in (Trail.read(self._node, state) or Trail()).drains}
        with suppress(StoreError):
            entries = load_journal(self._database, [self._node])
            reasons = (entry.why for entry in entries if (entry.deed, entry.ending) == (Deed.DRAIN, Ending.DONE))
            began |= {drain.began for reason in reasons if (drain := HookDrain.read(self._node, reason))}
        return began

    def _require_well(self, drain: HookDrain, state: NodeState, decision: Decision) -> None:
        if drain.outlook is not Outlook.CLEARS:
            why = "it flaps" if drain.outlook is Outlook.FLAPS else "its fault is not safe to clear"
            raise Stopped(f"{why}, so it waits for `rackvet resume`")
        for result in decision.results:
            name = decision.names[result.check]
            if result.status in (Status.FAIL, Status.UNKNOWN) or any(
                r.matches(name, result) for r in rules().unsettled
            ):
                raise Stopped(f"{result.check} does not show it to be well")
            if (
                state.busy
                and result.check in _checks(drain)
                and any(r.matches(name, result) for r in rules().leftovers)
            ):
                raise Stopped(f"{result.check} cannot tell while it has jobs")
        judged = {result.check for result in decision.results if result.status is not Status.SKIP}
        if unseen := sorted({fault.check for fault in drain.faults} - judged):
            raise Stopped(f"this health check did not run {', '.join(unseen)}")

    def _require_patience(self, drain: HookDrain, was_well: str) -> None:
        """The monotonic clock is not set by a time daemon, and starts again with each boot."""
        key = f"{OWN_BOOT_ID.read_text().strip()} {drain.reason}"
        noted_key, _, noted = was_well.rpartition("\n")
        since = int(noted) if noted_key == key and noted.isdecimal() else time.monotonic_ns()
        self._well_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._well_file.write_text(f"{key}\n{since}", encoding="utf-8")
        well, wanted = (time.monotonic_ns() - since) / 1e9, self._settings.health.well_for
        if well < wanted:
            raise Stopped(f"it has been well for {format_duration(well)} of {format_duration(wanted)}")

    def _forget_being_well(self) -> str:
        with suppress(OSError):
            noted = self._well_file.read_text(encoding="utf-8", errors="replace")
            self._well_file.unlink()
            return noted
        return ""

    def _resume(self, drain: HookDrain) -> None:
        with self._alone():
            ownership = self._ownership()
            record(self._database, {self._node: ownership.read(self._node)})
            ownership.resume(self._node, "it was well again", drain.run_id, only_from=drain.reason)
            note(
                self._slurm,
                self._node,
                lambda trail: trail.with_drain(replace(drain, ended=max(int(time.time()), drain.began))),
            )

    def _ownership(self, past_cap: bool = False) -> DrainOwnership:
        def cap(size: int) -> int:
            return size if past_cap else cap_for(size, self._settings.repair)

        journal = HookJournal(self._database, f"{self._name}@{self._node}")
        return DrainOwnership(self._slurm, journal, cap, take_over=False)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Two jobs' hooks may run at once. A disk that cannot hold the lock may be the very fault."""
        with ExitStack() as stack:
            with suppress(StoreError):
                stack.enter_context(locked(self._database, f"hook-{self._node}", wait=True))
            yield


def _is_among(globs: Sequence[str], check: str, result: Result) -> bool:
    """`check` is its name, which a runbook's `id` may hide."""
    return any(fnmatchcase(name, glob) for glob in globs for name in (check, result.check, result.code or check))


def _checks(drain: HookDrain) -> dict[str, bool]:
    """With whether each waits for a technician."""
    return {fault.check: fault.for_technician for fault in sorted(drain.faults, key=lambda f: f.for_technician)}


def _all_match(among: Sequence[Rule], decision: Decision) -> bool:
    leads = (finding.lead for finding in decision.unfit)
    return all(any(rule.matches(decision.names[lead.check], lead) for rule in among) for lead in leads)
