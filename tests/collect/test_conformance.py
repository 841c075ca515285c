"""What every transport has to do alike."""

import hashlib
import json
import os
import random
import shlex
import socket
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from rackvet.collect import collector
from rackvet.collect.transport import Job
from rackvet.collect.workers import in_background
from rackvet.model.node import Node
from rackvet.model.probe import Payload, Trouble
from rackvet_sim.cluster import Cluster
from tests.support.collecting import (
    HELLO,
    PATIENCE,
    REMOTE_TRANSPORTS,
    TRANSPORTS,
    collect,
    collect_all,
    login_of,
    private,
    probe,
    report_of,
    resetting_port,
    routes_to,
    start_audit,
    start_cli,
)
from tests.support.gateways import gateways_of, set_gateway_login
from tests.support.required import program, wait_until
from tests.support.slurm import running_slurm
from tests.support.sshd import Sshd, make_key

pytestmark = pytest.mark.slow

AWKWARD = "  {{ 7 * 7 }} {% x %} $HOME `id` 'a' \"b\" \\n é ✓\r\ndebug1: x\n\n"
FALSE_FRAME = "\n@@0123456789abcdef01234567 end 0 exit 0 1 2\n\n@@0123456789abcdef01234567 done\n"
PROBES = [
    probe("awkward", f"cat <<'END'\n{AWKWARD}END"),
    probe("unended", "printf abc"),
    probe("silent", ":"),
    probe("failing", "echo out; echo err >&2; exit 255"),
    probe("missing", "no-such-tool-anywhere"),
    probe("binary", r"printf 'a\000\377\376b'"),
    probe("reader", "cat"),
    probe("large", "seq 200000"),
    probe("at-the-cap", "printf 12345", max_bytes=5),
    probe("flood", "yes | head -c 1000000000", max_bytes=1000),
    probe("error-flood", "yes >&2"),
    probe("imitator", f"printf '{FALSE_FRAME}'; printf '{FALSE_FRAME}' >&2; exit 4"),
]


@pytest.fixture(scope="module", params=[*TRANSPORTS, "srun"])
def transport(request):
    """srun has no logins or host keys to go wrong; its own troubles are in tests/scheduler."""
    if request.param != "srun":
        yield request.param
        return
    with running_slurm(["n1"]) as slurm, slurm.in_use(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_JOB_ID", slurm.start_job("n1"))
        yield "srun"


@pytest.fixture(scope="module")
def one_login(transport, tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("lab"), ["n1"]) as lab:
        return collect(lab, transport, PROBES), lab.logins + (transport not in REMOTE_TRANSPORTS)


@pytest.mark.parametrize(
    ("name", "stdout", "stderr", "status"),
    [
        ("awkward", AWKWARD, "", 0),
        ("unended", "abc", "", 0),
        ("silent", "", "", 0),
        ("failing", "out\n", "err\n", 255),
        ("binary", "a\0\ufffd\ufffdb", "", 0),
        ("reader", "", "", 0),
        pytest.param("large", "".join(f"{n}\n" for n in range(1, 200001)), "", 0, id="large"),
        ("at-the-cap", "12345", "", 0),
        ("imitator", FALSE_FRAME, FALSE_FRAME, 4),
    ],
    ids=lambda value: value if str(value).isalpha() else "",
)
def test_output_and_status_arrive_exactly(one_login, name, stdout, stderr, status):
    found = one_login[0][name]
    assert (found.stdout, found.stderr, found.exit_status) == (stdout, stderr, status)
    assert not (found.truncated or found.timed_out or found.not_run)


def test_a_missing_tool_exits_127(one_login):
    assert one_login[0]["missing"].exit_status == 127


def test_a_flood_is_cut_at_the_cap_and_marked(one_login):
    flood, errors = one_login[0]["flood"], one_login[0]["error-flood"]
    assert (flood.stdout, flood.truncated) == ("y\n" * 500, True)
    assert (errors.stderr, errors.truncated) == ("y\n" * 32768, True)


def test_all_probes_share_one_login(one_login):
    evidence, logins = one_login
    assert (login_of(evidence).trouble, logins) == (None, 1)


def test_every_byte_value_passes_unchanged(lab, transport):
    script = "printf '" + "".join(f"\\{byte:03o}" for byte in range(256)) + "'; echo END\n"
    job = Job(script.encode(), b"END\n", 1000, time.monotonic() + PATIENCE, threading.Event())
    with routes_to(lab, transport) as routes:
        reply = routes.run(Node("n1", local=transport == "local"), job)
    assert (reply.output, reply.trouble) == (bytes(range(256)) + b"END\n", None)


def test_a_megabyte_of_files_and_a_long_command_arrive_and_are_removed(lab, transport, tmp_path):
    content = random.Random(1).randbytes(2**20)
    (tmp_path / "big").write_bytes(content)
    (tmp_path / "tool").write_text('#!/bin/sh\ncd "$RACKVET_FILES" && sha256sum <data && stat -c %a .. && pwd\n')
    files = Payload("data", tmp_path / "big"), Payload("tool", tmp_path / "tool")
    text = "it's $long " * 20_000
    probes = [
        probe("carrier", '"$RACKVET_FILES"/tool', files=files),
        probe("long", f"printf %s {shlex.quote(text)}; exit 3"),
    ]
    nodes = ["n1"] if transport == "srun" else ["n1", "n2"]
    for evidence in collect_all(lab, transport, nodes, probes).values():
        digest, _, mode, folder = evidence["carrier"].stdout.split()
        assert (digest, mode) == (hashlib.sha256(content).hexdigest(), "700")
        assert not Path(folder).parent.exists()
        assert (evidence["long"].stdout, evidence["long"].exit_status) == (text, 3)


def test_files_are_removed_when_the_controller_goes(lab, transport, sleeper, tmp_path):
    (tmp_path / "big").write_bytes(bytes(200_000))
    command = f'echo "$RACKVET_FILES" >{tmp_path}/where; {sleeper}'
    carrier, cancelled = probe("slow", command, files=(Payload("data", tmp_path / "big"),)), threading.Event()
    running = in_background(lambda: collect(lab, transport, [carrier], cancelled=cancelled))
    sleeper.wait_until_running()
    folder = Path((tmp_path / "where").read_text().strip())
    assert (folder / "data").exists()
    cancelled.set()
    running.result(30)
    wait_until(lambda: not folder.parent.exists(), "the files are gone", 60)


def test_the_deadline_ends_a_login_without_blaming_the_node(lab, transport, sleeper):
    deadline = time.monotonic() + 2
    evidence = collect(lab, transport, [probe("slow", f"{sleeper}")], deadline=deadline)
    assert time.monotonic() < deadline + 30
    assert evidence["slow"].not_run == "the run reached its deadline"
    assert not evidence["login"].exit_status
    sleeper.wait_until_gone()


def test_cancelling_ends_a_login_and_its_probes(lab, transport, sleeper):
    cancelled = threading.Event()
    running = in_background(lambda: collect(lab, transport, [probe("slow", f"{sleeper}")], cancelled=cancelled))
    sleeper.wait_until_running()
    cancelled.set()
    evidence = running.result(30)
    assert evidence["slow"].not_run == "the run was interrupted"
    assert not evidence["login"].exit_status
    sleeper.wait_until_gone()


TROUBLES = {
    "healthy": None,
    "misnamed": Trouble.NAME,
    "dead": Trouble.REFUSED,
    "silent": Trouble.TIMEOUT,
    "resetting": Trouble.DROPPED,
    "denied": Trouble.DENIED,
    "stranger": Trouble.UNKNOWN_KEY,
    "impostor": Trouble.CHANGED_KEY,
    "behind-dead": Trouble.JUMP_HOST,
    "restricted": Trouble.NO_SCRIPT,
    "misconfigured": Trouble.CONTROLLER,
}


@pytest.fixture(scope="module", params=REMOTE_TRANSPORTS)
def troubled(request, tmp_path_factory):
    """One run over a node with each kind of trouble."""
    down = ["dead", "silent", "resetting"]
    lab = Sshd(tmp_path_factory.mktemp("lab"), [name for name in TROUBLES if name not in down], down=down)
    known = [lab.known_hosts_line(name) for name in TROUBLES if name not in ("stranger", "impostor")]
    lab.known_hosts.write_text("".join(known) + lab.known_hosts_line("impostor", make_key(lab.folder / "old_key")))
    lab.set_login("restricted", first="echo This account is currently not available. >&2; exit 1")
    for name in ("stranger", "impostor"):
        lab.set_login(name, first=f"touch {lab.folder}/entered")
    ssh_args = {
        "misnamed": ("-oHostName=" + "x" * 70,),  # too long for a DNS label, so that no server is asked
        "silent": ("-oConnectTimeout=1",),
        "denied": ("-oUser=no-such-user",),
        "behind-dead": ("-oProxyJump=dead",),
        "misconfigured": ("-oNoSuchOption=1",),
    }
    with lab, ExitStack() as stack:
        stack.enter_context(socket.create_server((lab.addresses["silent"], lab.port)))
        stack.enter_context(resetting_port(lab.addresses["resetting"], lab.port))
        stack.enter_context(pytest.MonkeyPatch.context()).setattr(collector, "_THROTTLE_PAUSES", ())
        nodes = [Node(name, ssh_args=ssh_args.get(name, ())) for name in TROUBLES]
        return lab, collect_all(lab, request.param, nodes, [HELLO])


@pytest.mark.parametrize("name", TROUBLES)
def test_each_trouble_is_named_and_spares_the_other_nodes(troubled, name):
    evidence, trouble = troubled[1][name], TROUBLES[name]
    assert login_of(evidence).trouble is trouble, evidence
    assert bool(login_of(evidence).detail) == bool(trouble)
    assert (evidence["hello"].stdout, evidence["hello"].not_run) == (
        ("", trouble.value) if trouble else ("hello\n", None)
    )


def test_a_host_with_a_wrong_key_is_neither_entered_nor_remembered(troubled):
    lab = troubled[0]
    assert not (lab.folder / "entered").exists()
    assert lab.known_hosts_line("stranger") not in lab.known_hosts.read_text()


@pytest.mark.parametrize("transport", REMOTE_TRANSPORTS)
def test_no_route_fails_the_node(lab, transport):
    ip = program("ip")
    setup = f'{ip} link set lo up; {ip} route add unreachable 127.0.1.0/24 table local; exec "$@"'
    cut_off = [*private("--net"), "sh", "-c", setup, "-"]
    if transport == "clush":  # the gateway is the one that needs the route
        set_gateway_login(gateways_of(lab), "gw1", shell=shlex.join([*cut_off, "sh"]))
        cut_off = []
    code, results = report_of(start_audit(lab, [], "-w", "n1", "--transport", transport, under=cut_off))
    assert (code, results["n1", "node.reachable"]["summary"]) == (1, "the node does not answer: no route to host")


def test_the_transports_agree_on_a_simulated_cluster_under_crons_environment(make_lab, tmp_path):
    def audit(name, *arguments, **environment):
        ours = ("ANSIBLE_CONFIG", "ANSIBLE_HOME", "CLUSTERSHELL_CFGDIR")
        cron = {"PATH": "/usr/bin:/bin", "LC_ALL": "C", "HOME": tmp_path / name, **environment}
        cron |= {variable: os.environ[variable] for variable in ours}
        bare = ["setsid", "-w", "env", "-i", *(f"{variable}={value}" for variable, value in cron.items())]
        return start_cli("run", "audit", "--config", settings, *arguments, under=bare)

    def verdicts(audit):
        code, results = report_of(audit)
        return code, {key: (result["status"], result["summary"]) for key, result in results.items()}

    cluster = Cluster.create(tmp_path / "cluster", 3)
    cluster.plant("dgx02", "ib-down")
    lab = make_lab("dgx01", "dgx02", down=["dgx03"])
    settings = lab.serve(cluster)
    gateways_of(lab)
    audits = [audit(name, "--transport", name) for name in REMOTE_TRANSPORTS]
    (code, results), *others = map(verdicts, audits)

    faulty = {key for key, (status, _) in results.items() if status not in ("pass", "skip")}
    assert (code, faulty) == (1, {("dgx02", "ib.ports"), ("dgx03", "node.reachable")})
    assert others == [(code, results)] * len(others)

    node = cluster.render("dgx02")
    site = {**json.loads(settings.read_text()), "host_vars": {"rackvet_sysroot": str(node.sysroot)}}
    settings.write_text(json.dumps(site))
    local = {
        check: status
        for (name, check), (status, _) in verdicts(audit("local", "--local", **node.environment))[1].items()
        if name
    }
    remote = {check: status for (name, check), (status, _) in results.items() if name == "dgx02"}
    assert local == remote


def test_a_hung_nvidia_smi_fails_the_driver_and_the_other_results_arrive(make_lab, tmp_path):
    cluster = Cluster.create(tmp_path / "cluster", 1)
    cluster.plant("dgx01", "smi-hang")
    settings = make_lab("dgx01").serve(cluster)
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "timeouts": {"nvidia-smi": "1s"}}))
    code, results = report_of(
        start_cli("run", "audit", "--config", settings, "--only", "gpu.driver", "--only", "ib.ports")
    )
    assert (code, results["dgx01", "gpu.driver"]["status"], results["dgx01", "ib.ports"]["status"]) == (
        1,
        "fail",
        "pass",
    )
