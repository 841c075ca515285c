"""What a bundle holds, the nodes' and BMCs' answers included, is data and nothing else."""

import json
import socket
import subprocess
import sys
import zipfile

import pytest

from rackvet.config.inventory import Inventory
from rackvet.config.settings import Settings
from rackvet.engine.build_run import new_run, record_plan
from rackvet.engine.plan import make_plan, open_runbook
from rackvet.engine.waves import audit_node
from rackvet.model.choices import Choices
from rackvet.model.node import Node
from rackvet.model.probe import Evidence
from rackvet.model.recording import NodeRecord, Recording
from rackvet.store.bundle import make_bundle
from tests.support.commands import rackvet

# Runs rackvet, and tells of each file that it opens, process that it starts and host that it looks up or calls.
WATCHED = """
import sys
from rackvet.cli import main
WANTED = ("open", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, details: event in WANTED and print("event", event, details[0], file=sys.stderr))
main()
"""


def bundle_of(path, answer, members=None):
    """Of an audit in which every probe printed `answer`."""
    settings, node = Settings(), Node("dgx01", profile="dgx-h100")
    plan = make_plan(open_runbook("audit", settings, {}), [node], Inventory(), Choices(), settings)
    record = NodeRecord(0, {}, {p.key: Evidence(p.command, answer) for step in plan.steps for p in step.probes})
    run = new_run(plan, {node.name: audit_node(plan, node, record)}, 0)
    path.write_bytes(make_bundle(Recording(run, record_plan(plan), lambda _: record), members or {}))
    return path


@pytest.mark.slow
def test_no_answer_or_path_opens_a_file_starts_a_process_or_calls_a_host(tmp_path):
    (secret := tmp_path / "secret").write_text("not for the report")
    (folder := tmp_path / "here").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        answer = f"""\
<!DOCTYPE nvidia_smi_log SYSTEM "{url}" [<!ENTITY file SYSTEM "file://{secret}"><!ENTITY web SYSTEM "{url}">]>
<nvidia_smi_log><gpu id="00000000:1B:00.0"><serial>&file;&web;</serial></gpu></nvidia_smi_log>
{secret}
{json.dumps({"@odata.id": url})}
$(touch ran) {{{{ lookup('pipe', 'touch ran') }}}} {{% include '{secret}' %}}
"""
        bundle = bundle_of(tmp_path / "ticket.zip", answer, {"../escaped": "x", str(folder / "absolute"): "x"})
        command = [sys.executable, "-B", "-c", WATCHED, "replay", bundle, "-o", "page.html"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)

    events = [line.split(" ", 2)[1:] for line in done.stderr.splitlines() if line.startswith("event ")]
    assert "nvidia-smi probe was not recognised" in done.stdout, done.stdout
    assert ["open", str(bundle)] in events
    assert [event for event in events if event[0] != "open" or event[1] == str(secret)] == []
    assert {path.name for path in tmp_path.rglob("*")} == {"secret", "ticket.zip", "here", "page.html"}


def test_many_members_may_not_add_up_past_the_limit(tmp_path, monkeypatch):
    bundle = bundle_of(tmp_path / "ticket.zip", "", {f"notes/{number}": "x" * 100_000 for number in range(10)})
    monkeypatch.setattr("rackvet.store.bundle.MAX_UNPACKED", 1_000_000)
    done = rackvet("report", bundle)
    assert (done.code, "past the limit" in done.err) == (2, True)


@pytest.mark.parametrize(("method", "declared"), [(zipfile.ZIP_DEFLATED, 13), (zipfile.ZIP_BZIP2, 100_013)])
def test_a_member_whose_size_cannot_be_trusted_is_refused(tmp_path, method, declared):
    with zipfile.ZipFile(path := tmp_path / "ticket.zip", "w", method) as archive:
        archive.writestr("rackvet-bundle.json", '{"format": 1}' + " " * 100_000)
        archive.getinfo("rackvet-bundle.json").file_size = declared
    done = rackvet("report", path)
    assert (done.code, "rackvet-bundle.json is missing or damaged" in done.err) == (2, True)
