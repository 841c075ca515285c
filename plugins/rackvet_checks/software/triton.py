"""A Triton Inference Server that the site declares."""

import re
import shlex
from typing import Annotated

from pydantic import AfterValidator

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, check, fail, ok, on_node, skip

# curl's exit statuses that are the server's doing. Others, such as an unknown name or certificate, are the set-up's.
_NO_ANSWER = {7: "connection refused", 28: "timed out", 52: "empty reply", 56: "connection reset"}


def _validate(url: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~-]*)?", url, re.ASCII):
        raise ValueError("write it like http://localhost:8000, with no user, password or query")
    return url.rstrip("/")


def parse_answer(evidence: Evidence) -> int | str:
    """The HTTP status, or why there was none."""
    if evidence.exit_status in _NO_ANSWER:
        return _NO_ANSWER[evidence.exit_status]
    status = re.search(r"^[1-5]\d\d\n", evidence.stdout, re.MULTILINE)
    if evidence.exit_status or not status:
        said = evidence.stderr.strip().partition("\n")[0][:160] or "no HTTP status"
        raise Blind(f"Triton could not be asked: {said}", "Check triton_url, which is resolved on the node.")
    return int(status[0])


def ready_probe(triton_url: str | None) -> Probe[int | str] | None:
    if triton_url is None:
        return None
    url = shlex.quote(f"{triton_url}/v2/health/ready")
    command = f"curl -q -sS --globoff --noproxy '*' --max-time 10 -o /dev/null -w '%{{http_code}}\\n' {url}"
    return Probe("triton-ready", command, parse_answer, variant=triton_url)


@check("triton.ready", probes=[ready_probe])
def ready(node: NodeView, *, triton_url: Annotated[str, AfterValidator(_validate)] | None = None) -> Outcomes:
    """The node's Triton Inference Server says that it is ready.

    `triton_url` is the server's HTTP address as the node sees it, such as http://localhost:8000; without it the check
    is skipped. The node asks the readiness endpoint with curl. No answer [no-answer], or one that says not ready
    [not-ready], fails. A redirect, a demand for a login or an unknown path is unknown.
    """
    probe = ready_probe(triton_url)
    if probe is None:
        yield skip("no triton_url is declared")
        return
    answer = node.read(probe)
    command = on_node(f"curl -i {shlex.quote(f'{triton_url}/v2/health/ready')}")
    if isinstance(answer, str):
        advice = "The server is down or stuck. Read its log, and restart its service or container."
        summary = "Triton does not answer"
        yield fail(
            summary, code="no-answer", action=Action.RESTART_SERVICE, observed=answer, advice=advice, command=command
        )
    elif answer == 400 or answer >= 500:
        yield fail(
            "Triton is not ready",
            code="not-ready",
            action=Action.CHECK_APPLICATION,
            observed=f"HTTP {answer}",
            expected="HTTP 200",
            advice="It is still starting, or a model failed to load. Its log lists each model's state.",
            command=command,
        )
    elif answer != 200:
        raise Blind(f"the readiness endpoint answered HTTP {answer}", "Point triton_url at Triton's own HTTP port.")
    yield ok("Triton is ready")
