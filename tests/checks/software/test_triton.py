import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import ValidationError

from rackvet_checks.software.triton import ready
from tests.support.commands import rackvet
from tests.support.judging import collect, judge, only, step, view
from tests.support.required import free_port, program


class Triton(BaseHTTPRequestHandler):
    """Answers /STATUS/v2/health/ready with that status; 0 hangs up."""

    def do_GET(self):
        status, _, path = self.path[1:].partition("/")
        if int(status):
            self.send_response(int(status) if path == "v2/health/ready" else 404)
            self.end_headers()


@pytest.fixture(scope="module")
def port():
    with HTTPServer(("127.0.0.1", 0), Triton) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def ask(sim_node):
    node = sim_node()
    node.tool("curl", f'exec {program("curl")} "$@"')
    node.write()
    return lambda url: only(judge(ready, collect(ready, node, triton_url=url), triton_url=url))


@pytest.mark.parametrize(
    ("answer", "status"), [(200, "pass"), (400, "fail"), (503, "fail"), (0, "fail"), (302, "unknown"), (401, "unknown")]
)
def test_real_curl_against_a_server(ask, port, answer, status):
    assert ask(f"http://127.0.0.1:{port}/{answer}/").status == status


def test_a_closed_port_fails(ask):
    result = ask(f"http://127.0.0.1:{free_port()}")
    assert (result.status, result.observed, result.action) == ("fail", "connection refused", "restart-service")


def test_an_undeclared_server_is_a_skip_and_runs_nothing():
    assert not step(ready).probes
    assert only(judge(ready, view({}))).status == "skip"


@pytest.mark.parametrize("url", ["localhost:8000", "file:///x", "http://me:secret@localhost", "http://a;b", "-o x"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(ValidationError):
        step(ready, triton_url=url)


def test_the_refusal_does_not_repeat_a_password(tmp_path):
    url, runbook = "http://me:hunter2@localhost:8000", tmp_path / "site.yml"
    runbook.write_text(f"schema: 1\nname: site\nchecks:\n  - use: triton.ready\n    with: {{triton_url: '{url}'}}\n")
    for done in (
        rackvet("lint", runbook),
        rackvet("run", "audit", "--local", "--dry-run", "--var", f"triton_url={url}"),
    ):
        assert (done.code, "triton_url" in done.err, "hunter2" in done.out + done.err) == (2, True, False)
