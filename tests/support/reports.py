"""Runs made by hand, to report on."""

from dataclasses import replace
from datetime import datetime, timedelta, timezone

from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord, RecordedCheck, RecordedPlan, Recording
from rackvet.model.result import Action, Change, Result, Silence, Status
from rackvet.model.run import Run
from rackvet.report.formats import render
from rackvet.report.json_report import report_of
from rackvet.store.runs import summarise

STARTED = datetime(2026, 3, 1, 2, 15, tzinfo=timezone.utc)
SILENCE = Silence("dgx05", "*", STARTED + timedelta(days=7), "disk on order", "operator")
CHECKS = ("gpu.count", "gpu.xid", "ib.ports", "host.disk")
PARAMS = {"most": 0, "ignore": [], "roce": None}
HOSTILE = (
    "=cmd()|' /C calc'!A0;+1 </script><script>window.ran=1</script><img src=x onerror=window.ran=1> @channel <!here> "
    '[link](http://127.0.0.1/) {{ 7 * 7 }} "quoted" ]]> &amp; \x1b]0;title\x07\x1b[2J\x00\udc80\u202e\r\n# next \\n'
)


def problem(node, check, summary, status="fail", **fields):
    fields = {"action": Action.REBOOT, "change": Change.NEW, "first_seen": STARTED} | fields
    return Result(Status(status), summary, node=node, check=check, **fields)


def recording_of(*problems, nodes=6, checks=CHECKS, output="raw output of {node}", **run_fields):
    """All else passes. Each check has one probe of its own name."""
    names = [f"dgx{number:02}" for number in range(1, nodes + 1)]
    taken = {(result.node, result.check) for result in problems}
    passes = [Result(Status.PASS, "fine", node=n, check=c) for n in names for c in checks if (n, c) not in taken]
    profiles = dict.fromkeys(names, "dgx-h100")
    run = Run("20260301-021500-ab12", "audit", STARTED, 4.2, profiles, checks, (*problems, *passes), **run_fields)
    plan = RecordedPlan({}, {c: RecordedCheck(f"The rule of `{c}`.", PARAMS, (c,)) for c in checks}, {}, {}, {}, {})

    def record(node):
        return NodeRecord(evidence={c: Evidence(f"probe {c}", output.replace("{node}", node)) for c in checks})

    earlier = replace(summarise(run), started=STARTED - timedelta(days=1), counts={"pass": nodes})
    return Recording(run, plan, record, (earlier, summarise(run)))


def mixed(**options):
    """One of each: a cause and its symptom, an old warning, a blind check, and a silenced and a cleared failure."""
    advice = "Drain it, then run `nvidia-bug-report.sh`."
    return recording_of(
        problem("dgx03", "gpu.xid", "Xid 79", subject="GPU 3", advice=advice, explains=("gpu.count",)),
        problem("dgx03", "gpu.count", "7 of 8 GPUs", observed=7, expected=8),
        problem("dgx02", "ib.ports", "a slow port", "warn", subject="mlx5_0", change=Change.ONGOING),
        problem("dgx02", "ib.ports", "a slow port", "warn", subject="mlx5_1", change=Change.ONGOING),
        problem("dgx04", "gpu.xid", "the log is unreadable", "unknown", change=Change.WORSE),
        problem("dgx05", "host.disk", "/raid is full", silence=SILENCE),
        Result(Status.SKIP, "no InfiniBand", node="dgx06", check="ib.ports"),
        cleared=(problem("dgx01", "ib.ports", "a port is down", change=Change.CLEARED),),
        **options,
    )


def hostile():
    texts = dict.fromkeys(("subject", "observed", "advice", "command"), HOSTILE) | {"expected": {HOSTILE: [HOSTILE]}}
    return recording_of(
        problem("dgx01", "gpu.xid", HOSTILE, explains=("gpu.count",), **texts),
        problem("dgx01", "gpu.count", HOSTILE, **texts),
        problem("dgx02", "gpu.xid", HOSTILE, silence=replace(SILENCE, reason=HOSTILE)),
        cleared=(problem("dgx03", "ib.ports", HOSTILE, change=Change.CLEARED),),
        output=HOSTILE,
    )


def rendered(recording, format_name):
    return render(report_of(recording.run), format_name, recording)
