"""What other runs say of a run's failures: which have gone since, and which it did not look at."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime

from rackvet.config.inventory import Inventory
from rackvet.model.journal import Deed, Ending, Fault
from rackvet.model.node import Node
from rackvet.model.recording import Recording
from rackvet.model.result import Result, Status
from rackvet.model.run import Run
from rackvet.repair.candidates import check_name, fault_of, silenced_now
from rackvet.repair.checking import alike_nodes, has_peers
from rackvet.store.database import Database
from rackvet.store.journal_table import every_open_problem, later_runs, load_journal
from rackvet.store.runs import load_run


def recovered(database: Database, recording: Recording, failures: Collection[Result]) -> list[Result]:
    """Those whose own check, with the same parameters, passed when it last looked at the node after this run."""
    nodes = {str(failure.node) for failure in failures}
    passed: set[int] = set()
    last_failed = dict.fromkeys(map(id, failures), recording.run.started)
    for run_id in later_runs(database, recording.run, nodes):
        later = load_run(database, run_id)
        for failure in failures:
            statuses = _statuses(later, recording, failure)
            if statuses & {Status.WARN, Status.FAIL}:
                passed.discard(id(failure))
                last_failed[id(failure)] = later.run.started
            elif statuses == {Status.PASS} and _could_see(later.run, recording, failure):
                passed.add(id(failure))

    repairs = [e for e in load_journal(database, nodes) if (e.deed, e.ending) == (Deed.REPAIR, Ending.DONE)]

    def was_repaired(failure: Result, since: datetime) -> bool:
        """A repair's own checks are not stored as a run."""
        wanted = fault_of(recording, failure)
        faults = (f for e in repairs if e.node == failure.node and e.ended and e.ended > since for f in e.faults)
        return any((fault.check, fault.params) == (wanted.check, wanted.params) for fault in faults)

    return [failure for failure in failures if id(failure) in passed or was_repaired(failure, last_failed[id(failure)])]


def _statuses(later: Recording, earlier: Recording, failure: Result) -> set[Status]:
    """Empty if the later run lacks the check, or ran it another way."""
    node, check = str(failure.node), failure.check
    then, now = earlier.plan.check_on(node, check), later.plan.check_on(node, check)
    if not (then and now) or later.run.kind != "run":
        return set()
    if (check_name(later.plan, check), now.params) != (check_name(earlier.plan, check), then.params):
        return set()
    return {result.status for result in later.run.results if (result.node, result.check) == (node, check)}


def _could_see(run: Run, earlier: Recording, failure: Result) -> bool:
    """A GPU that has fallen off the bus has not got over its memory errors."""
    problems = (result for result in run.results if result.node == failure.node and result.status.is_problem)
    is_hidden = any(failure.check in problem.explains for problem in problems)
    return not is_hidden and has_peers(run, str(failure.node), Fault.of(failure), _alike(earlier, str(failure.node)))


def _alike(recording: Recording, node: str) -> set[str]:
    """The nodes that it was compared with. Those of another profile or with other variables cannot vouch for it."""
    cohorts = {name: variant.cohort for variant in recording.plan.variants for name in variant.nodes}
    checked = (Node(name, cohort=cohorts.get(name, "")) for name in recording.run.profiles)
    return alike_nodes(recording.run, checked, Inventory(), node)


def open_elsewhere(database: Database, run: Run) -> Iterator[Result]:
    """The nodes' failures that other runs found, that none has seen gone, and that this run did not look at."""
    looked = {(result.node, result.check) for result in run.results if result.status is not Status.SKIP}
    results = tuple(replace(problem.result, silence=None) for problem in every_open_problem(database) if problem.led)
    for result in silenced_now(replace(run, results=results), database).results:
        is_new = result.node and (result.node, result.check) not in looked
        if is_new and result.status is Status.FAIL and not result.silence:
            yield result
