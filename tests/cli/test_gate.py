import os
import subprocess
import sys
import syslog
import time
from pathlib import Path
from unittest import mock

import pytest

from rackvet.engine import gate as engine
from tests.support.commands import PROGRAM, installed, rackvet
from tests.support.gate import as_local
from tests.support.offline import write
from tests.support.required import wait_until

AMPLE = "--budget=2m"
COPY_VARS = Path(__file__).parents[2] / "examples/maintenance/copy-vars.yml"


@pytest.fixture(autouse=True)
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr(syslog, "syslog", lambda priority, line: lines.append((priority, line)))
    return lines


@pytest.fixture
def gate(sim_node):
    def run(*arguments, faults=(), **environment):
        with mock.patch.dict(os.environ, as_local(sim_node(*faults)) | environment, clear=True):
            done = rackvet("gate", AMPLE, *arguments)
        (line,) = done.out.splitlines()
        assert not done.err
        return done.code, line.removeprefix("rackvet gate: ")

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "code", "start"),
    [
        (None, 0, "pass: "),
        ("xid-79", 1, "fail: gpu.xid: Xid 79"),
        ("ib-down", 1, "fail: ib.ports: a compute port is down (mlx5_5)"),
        ("mount-missing", 1, "fail: host.mounts: /scratch is not mounted"),
        ("persistence-off", 0, "warn: gpu.settings"),
        ("sm-dead", 0, "cluster fault: ib.subnet_manager"),
        ("mount-stale", 0, "cluster fault: host.mounts"),
    ],
)
def test_only_a_definite_fault_of_the_node_exits_1(gate, logged, fault, code, start):
    exit_code, line = gate(faults=filter(None, [fault]))
    assert (exit_code, line[: len(start)]) == (code, start)
    assert [text for _, text in wait_until(lambda: logged, "syslog has the line")] == [line]


def test_a_cluster_fault_does_not_hide_the_nodes_own(gate):
    code, line = gate("--only=ib.*", "--only=gpu.memory", faults=["sm-dead", "remap-failed"])
    assert (code, line.split(": ")[:2]) == (1, ["fail", "gpu.memory"])


def test_ports_that_wait_for_a_subnet_manager_drain_nothing(sim_node):
    node = sim_node()
    for state in node.sysroot.glob("sys/class/infiniband/*/ports/1/state"):
        state.write_text("2: INIT\n")
    with mock.patch.dict(os.environ, as_local(node)):
        done = rackvet("gate", AMPLE, "--only=ib.ports")
    assert (done.code, done.out.split(": ")[1:3]) == (0, ["cluster fault", "ib.ports"])


def test_observing_exits_0(gate):
    code, line = gate("--observe", "--only=gpu.count", faults=["gpu-missing"], SLURM_JOB_ID="17")
    assert code == 0
    assert line.startswith("would fail: gpu.count: ") and line.endswith(" [job 17]")


@pytest.mark.parametrize(
    ("environment", "code"),
    [
        ({}, 1),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "2,3"}, 1),
        ({"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0,1"}, 0),
        ({"SLURM_JOB_ID": "7"}, 0),
        ({"SLURMD_NODENAME": "dgx01"}, 0),
    ],
)
def test_only_the_jobs_own_gpus_have_to_be_idle(gate, environment, code):
    assert gate("--only=gpu.idle", faults=["gpu-leftover"], **environment)[0] == code


@pytest.mark.parametrize(
    ("options", "environment", "start"),
    [
        ([], {}, "pass"),
        (["--hook=health-check"], {}, "pass"),
        (["--hook=prolog"], {}, "would fail"),
        ([], {"KUBERNETES_SERVICE_HOST": "set in every pod"}, "would fail"),
    ],
)
def test_observing_from_cron_takes_no_running_job_for_leftovers(gate, options, environment, start):
    _, line = gate("--observe", "--only=gpu.idle", "--only=gpu.count", *options, faults=["gpu-leftover"], **environment)
    assert line.startswith(start)


@pytest.mark.parametrize(
    ("own", "start"),
    [
        (None, "fail: pin"),
        ("", "fail: pin"),
        ("\ufeffrackvet_vars:\r\n  pin: new\r\n", "pass: "),
        ("rackvet_vars: {pin: 590.10}", "not checked: "),
        ("[new]", "not checked: "),
    ],
)
def test_a_nodes_own_variables_win_over_the_settings(tmp_path, own, start):
    if own is not None:
        (tmp_path / "own.yml").write_bytes(own.encode())
    settings = write(tmp_path / "config.yml", "{local_vars: own.yml, vars: {pin: old}}")
    runbook = write(tmp_path / "site.yml", "checks: [{id: pin, run: echo new, expect: {equals: '{{ pin }}'}}]")
    done = rackvet("gate", AMPLE, "--config", settings, "--runbook", runbook)
    assert done.out.startswith(f"rackvet gate: {start}")


@pytest.mark.slow
def test_the_example_playbook_makes_the_gate_agree_with_the_audit(sim_node, tmp_path):
    own = tmp_path / "etc" / "local_vars.yml"
    environment = as_local(sim_node("driver-drift"), local_vars=str(own), vars={"driver": "550.54.15"})
    lines = ["[new]", "n1 ansible_connection=local", "[new:vars]", 'rackvet_vars={"driver": "570.86.15"}']
    lines += [f"ansible_python_interpreter={sys.executable}", f"ansible_remote_tmp={tmp_path}"]
    inventory = write(tmp_path / "hosts.ini", "\n".join(lines))

    def gate():
        with mock.patch.dict(os.environ, environment):
            return rackvet("gate", AMPLE, "--only=gpu.driver").code

    assert gate() == 1
    play = [Path(PROGRAM).with_name("ansible-playbook"), "-i", inventory, COPY_VARS, "-e", "ansible_become=false"]
    subprocess.run([*play, "-e", f"local_vars={own}"], check=True, stdin=subprocess.DEVNULL, capture_output=True)
    assert gate() == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["gate", "--budget=soon"],
        ["gate", "--budget"],
        ["gate", "--obsrve"],
        ["gate", "now"],
        ["--observe", "gate"],
        ["gate", AMPLE, "--runbook=preflihgt"],
        ["gate", AMPLE, "--config=/no/such\nfile"],
        ["gate", AMPLE, "--runbook=audit", "--only=node.reachable"],
    ],
)
def test_bad_usage_and_settings_exit_0_with_a_line(arguments, logged):
    done = rackvet(*arguments)
    assert (done.code, done.out.count("\n")) == (0, 1)
    assert done.out.startswith("rackvet gate: not checked: ")
    assert wait_until(lambda: logged, "syslog has the line")[0][0] == syslog.LOG_WARNING


def test_other_commands_still_refuse_bad_usage():
    assert rackvet("run", "gate", "--obsrve").code == 2


@pytest.mark.parametrize("where", ["rackvet.engine.gate.check_this_node", "rackvet.report.gate_line.keep_gate"])
@pytest.mark.parametrize(
    "error", [ZeroDivisionError("oops"), SystemExit(1), KeyboardInterrupt(), BrokenPipeError(32, "")]
)
def test_a_crash_or_a_signal_exits_0(where, error):
    with mock.patch(where, side_effect=error):
        done = rackvet("gate", AMPLE)
    assert (done.code, done.out.split(": ")[1]) == (0, "not checked")


@pytest.mark.parametrize(
    ("stuck", "fair_wait", "code", "line"),
    [
        ("*", 0.1, 1, "fail: gpu.driver: nvidia-smi hangs"),
        ("*", 3, 0, "unknown: gpu.driver: the budget was spent"),
        ("-q*", 0.1, 0, "unknown: gpu.driver: the budget was spent"),
    ],
    ids=["hung", "too short a wait", "only slow"],
)
def test_a_driver_is_hung_only_if_it_cannot_list_its_gpus_in_a_fair_time(
    sim_node, monkeypatch, stuck, fair_wait, code, line
):
    node = sim_node()
    (node.bin / "nvidia-smi").write_text(f'#!/bin/sh\ncase "$*" in {stuck}) exec sleep 60 ;; esac\n')
    monkeypatch.setattr(engine, "_FAIR_WAIT", fair_wait)
    monkeypatch.setattr(engine, "_WAIT_SHARE", 0.3)
    collect = engine._collect  # the clock starts with the probes, since imports are slow on a loaded machine
    seconds = 3 if code else 1.5
    monkeypatch.setattr(engine, "_collect", lambda n, sudo, _, p: collect(n, sudo, time.monotonic() + seconds, p))
    with mock.patch.dict(os.environ, as_local(node)):
        done = rackvet("gate", AMPLE, "--only=gpu.driver")
    assert (done.code, done.out) == (code, f"rackvet gate: {line}\n")


def test_a_slow_check_is_no_failure_and_hides_none(tmp_path):
    slow = "checks:\n- {id: slow, run: sleep 60, timeout: 50s}\n- {id: quick, run: exit 1}\n"
    with mock.patch("os._exit"):
        done = rackvet("gate", "--budget=3s", "--runbook", write(tmp_path / "slow.yml", slow))
    assert (done.code, done.out.split(": ")[1:3]) == (1, ["fail", "quick"])
    assert "slow" not in done.out


@pytest.mark.slow
def test_settings_that_never_arrive_spend_the_budget(tmp_path):
    os.mkfifo(tmp_path / "config.yml")
    done = installed("gate", "--budget=1s", "--config", tmp_path / "config.yml")
    assert (done.code, done.out) == (0, "rackvet gate: not checked: the budget was spent\n")


@pytest.mark.parametrize("rest", ["--obsrve >/dev/full", "--obsrve >&- 2>&-"])
def test_a_full_or_closed_stdout_changes_no_exit_code(rest):
    assert subprocess.run(["sh", "-c", f'"$0" gate {rest}', PROGRAM], env={}).returncode == 0


@pytest.mark.slow
def test_it_needs_no_path_or_home_and_loads_no_ssh_ansible_or_scheduler(sim_node):
    settings = as_local(sim_node(), inventory="no-such-file", scheduler="slurm")["RACKVET_CONFIG"]
    command = [sys.executable, "-X", "importtime", PROGRAM, "gate", AMPLE, "--only=host.memory"]
    done = subprocess.run([*command, "--config", settings], env={}, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "rackvet gate: pass: 1 check\n")
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rackvet.engine.gate" in modules
    unwanted = (
        "paramiko",
        "ssh",
        "ansible",
        "rackvet.scheduler",
        "sqlite",
        "httpx",
        "rich",
        "jinja",
        "checks.bmc",
        "checks.load",
    )
    assert not [module for module in modules if any(word in module for word in unwanted)]


@pytest.mark.slow
@pytest.mark.parametrize("declaration", ['"site.fans"', '".".join(["site", "fans"])'])
def test_a_sites_plugin_is_found_however_it_is_declared(tmp_path, declaration):
    source = f"""\
        from rackvet.api import Action, check, fail

        @check({declaration}, probes=[])
        def fans(node):
            yield fail("no fan", action=Action.INSPECT_HARDWARE)
        """
    write(tmp_path / "fans.py", source)
    settings = write(tmp_path / "config.yml", "plugins: .")
    runbook = write(tmp_path / "site.yml", "checks: [{use: site.fans}]")
    done = installed("gate", AMPLE, "--config", settings, "--runbook", runbook)
    assert (done.code, done.out) == (1, "rackvet gate: fail: site.fans: no fan\n")


def test_a_user_with_no_home_folder_is_served(tmp_path):
    runbook = write(tmp_path / "site.yml", "checks: [{id: quick, run: 'true'}]")
    with mock.patch.dict(os.environ, clear=True), mock.patch("pwd.getpwuid", side_effect=KeyError):
        assert rackvet("gate", AMPLE, "--runbook", runbook).out == "rackvet gate: pass: 1 check\n"
