"""The gate's one line and exit code. Slurm drains a node on any exit but 0, so only a definite failure gives 1."""

import os
import sys
import syslog
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from rackvet.model.result import Finding, Status
from rackvet.report.json_report import plain

if TYPE_CHECKING:
    from rackvet.engine.gate import Decision

_MOST_CHARACTERS = 400
_SYSLOG_SECONDS = 0.2  # a sick node's log daemon may have stopped reading


def keep_gate(decide: Callable[[], "Decision"], ends: float, *, observe: bool) -> int:
    """Returns the exit code. If `decide` is still stuck at `ends`, the process exits 0."""
    last_word = threading.Lock()

    def give_up() -> None:
        if last_word.acquire(blocking=False):
            os._exit(let_through("the budget was spent"))

    watchdog = threading.Timer(ends - time.monotonic(), give_up)
    watchdog.daemon = True
    watchdog.start()
    try:
        decision = decide()
    finally:
        last_word.acquire()
        watchdog.cancel()
    return _announce(decision, observe)


def let_through(why: str) -> int:
    _say(f"not checked: {why}", syslog.LOG_WARNING)
    return 0


def _announce(decision: "Decision", observe: bool) -> int:
    if decision.unfit:
        label = "would fail" if observe else "unfit, but not drained" if decision.is_spared else "fail"
        _say(f"{label}: {reason_of(decision.unfit)}", syslog.LOG_ERR, decision.remark)
        return int(label == "fail")
    if decision.doubts:
        status = decision.doubts[0].status
        label = "cluster fault" if status is Status.FAIL else status.value
        _say(f"{label}: {reason_of(decision.doubts)}", syslog.LOG_WARNING, decision.remark)
    elif decision.passed:
        _say(
            f"pass: {decision.passed} {'check' if decision.passed == 1 else 'checks'}", syslog.LOG_INFO, decision.remark
        )
    else:
        let_through("every check was skipped")
    return 0


def reason_of(findings: Sequence[Finding]) -> str:
    lead = findings[0].lead
    subjects = dict.fromkeys(r.subject for r in findings[0].results if r.subject and r.subject not in lead.summary)
    others = dict.fromkeys(found.lead.check for found in findings if found.lead.check != lead.check)
    where = f" ({', '.join(subjects)})" if subjects else ""
    return f"{lead.check}: {lead.summary}{where}" + (f"; also {', '.join(others)}" if others else "")


def _say(text: str, priority: int, remark: str = "") -> None:
    job = os.environ.get("SLURM_JOB_ID")
    line = " -> ".join(plain(part)[:_MOST_CHARACTERS] for part in (text, remark) if part)
    line += f" [job {plain(job)}]" if job else ""
    with suppress(OSError, AttributeError):  # a hook's stdout may be closed or full
        try:
            sys.stdout.write(f"rackvet gate: {line}\n")
            sys.stdout.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python tries again, and exits 120
    syslog.openlog("rackvet-gate", syslog.LOG_PID, syslog.LOG_DAEMON)
    sender = threading.Thread(target=syslog.syslog, args=(priority, line), daemon=True)
    sender.start()
    sender.join(_SYSLOG_SECONDS)
