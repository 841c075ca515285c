"""A Triton Inference Server that the site declares."""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, ok, on_node
from rackvet_checks.common.declared import declared_check
from rackvet_checks.common.reporter import Reporter

# curl's exit statuses that are the server's doing. Others, such as an unknown name or certificate, are the set-up's.
_NO_ANSWER = {7: "connection refused", 28: "timed out", 52: "empty reply", 56: "connection reset"}


def _validate(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~-]*)?", url, re.ASCII):
        raise ValueError("write it like http://localhost:8000, with no user, password or query")
    return url.rstrip("/")


Url = Annotated[str, AfterValidator(_validate)]


def parse_answer(evidence: Evidence) -> int | str:
    """The HTTP status, or why there was none."""
    if evidence.exit_status in _NO_ANSWER:
        return _NO_ANSWER[evidence.exit_status]
    status = re.search(r"^[1-5]\d\d\n", evidence.stdout, re.MULTILINE)
    if evidence.exit_status or not status:
        said = evidence.stderr.strip().partition("\n")[0][:160] or "no HTTP status"
        raise Blind(f"Triton could not be asked: {said}", "Check triton_url, which is resolved on the node.")
    return int(status[0])


def ready_probe(triton_url: str) -> Probe[int | str]:
    url = shlex.quote(f"{triton_url}/v2/health/ready")
    command = f"curl -q -sS --globoff --noproxy '*' --max-time 10 -o /dev/null -w '%{{http_code}}\\n' {url}"
    return Probe("triton-ready", command, parse_answer, variant=triton_url)


@declared_check("triton.ready", ready_probe, otherwise="no triton_url is declared")
def ready(node: NodeView, answer: int | str, *, triton_url: Url | None = None) -> Outcomes:
    """The node's Triton Inference Server says that it is ready.

    `triton_url` is the server's HTTP address as the node sees it, such as http://localhost:8000; without it the check
    is skipped. The node asks the readiness endpoint with curl. No answer [no-answer], or one that says not ready
    [not-ready], fails. A redirect, a demand for a login or an unknown path is unknown.
    """
    command = on_node(f"curl -i {shlex.quote(f'{triton_url}/v2/health/ready')}")
    report = Reporter(Action.CHECK_APPLICATION, command=command)
    if isinstance(answer, str):
        advice = "The server is down or stuck. Read its log, and restart its service or container."
        yield report.fail("no-answer", "Triton does not answer", advice, action=Action.RESTART_SERVICE, observed=answer)
    elif answer == 400 or answer >= 500:
        advice = "It is still starting, or a model failed to load. Its log lists each model's state."
        yield report.fail("not-ready", "Triton is not ready", advice, observed=f"HTTP {answer}", expected="HTTP 200")
    elif answer != 200:
        raise Blind(f"the readiness endpoint answered HTTP {answer}", "Point triton_url at Triton's own HTTP port.")
    yield ok("Triton is ready")
