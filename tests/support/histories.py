"""Scripted histories: runs that are made up, and stored as real ones are."""

from datetime import datetime, timedelta, timezone

from rackvet.model.journal import Ending, Entry, Fault
from rackvet.model.node import Profile
from rackvet.model.parts import Component, Measure
from rackvet.model.recording import RecordedPlan
from rackvet.model.result import Action, Result, Status
from rackvet.model.run import Run
from rackvet.store.database import Database
from rackvet.store.journal_table import write_entry
from rackvet.store.runs import save_run

START = datetime(2026, 3, 1, tzinfo=timezone.utc)
NODES = ("dgx01", "dgx02", "dgx03", "dgx04")
CHECKS = ("node.reachable", "gpu.xid", "gpu.count", "ib.ports", "host.disk")
PLAN = RecordedPlan({}, {}, {}, {"dgx": Profile("dgx", None, {"gpus": 8})}, {}, {})


def day(number):
    return START + timedelta(days=number)


def gpu(index, serial):
    return Component("gpu", f"GPU {index}", f"uuid-{serial}", serial, f"0000:{index:02}:00.0", index)


def reading(node, part, **values):
    return Measure(part, values, node)


def failing(node, check, status=Status.FAIL, **details):
    part = details.get("component")
    known = {"subject": part.name, "part": part.id} if part else {}
    return Result(status, f"{check} is bad", action=Action.REBOOT, node=node, check=check, **known, **details)


def store_run(when, *found, runbook="audit", nodes=NODES, checks=CHECKS, **more):
    """On this day. Every check passes, except where `found` has a result; it may hold measurements too."""
    problems = [result for result in found if isinstance(result, Result)]
    taken = {(result.node, result.check) for result in problems}
    passes = [Result(Status.PASS, "fine", node=n, check=c) for c in checks for n in nodes if (n, c) not in taken]
    measures = tuple(measure for measure in found if isinstance(measure, Measure))
    run_id = f"{day(when):%Y%m%d-%H%M%S}-{runbook[:4]}"
    run = Run(
        run_id,
        runbook,
        day(when),
        1,
        dict.fromkeys(nodes, "dgx"),
        checks,
        (*problems, *passes),
        measurements=measures,
        **more,
    )
    save_run(Database(), run, PLAN, {}, {}, 1000 * 86400)
    return run_id


def store_deed(node, deed, began, ended, *checks, playbook=None, ending=Ending.DONE):
    faults = tuple(Fault(check, None, Status.FAIL) for check in checks)
    write_entry(Database(), Entry(node, deed, "ops", day(began), "why", "run", faults, playbook, ending, day(ended)))
