"""`--deadline` and the gate's budget hold, whatever a site's own patterns, templates, scripts and plugins do."""

import json
import re
import signal
import subprocess
import sys

import pytest

from rackvet.config.host_vars import make_node
from rackvet.config.patterns import search
from rackvet.model.deadline import whole_command
from rackvet.model.errors import ConfigError
from rackvet.model.probe import Blind
from rackvet.scheduler.interface import SchedulerError, ask
from tests.support.collecting import PATIENCE, Sleeper, report_of, start_cli
from tests.support.required import wait_until

pytestmark = pytest.mark.slow

SLOW_PATTERN, ITS_BANE = "^(a+)+$", "a" * 60 + "!"
FINE = {"id": "fine", "run": "true"}
PLUGIN = """
import pathlib, re, time
from rackvet.api import Fact, Probe, check, ok

def spin():
    pathlib.Path(__file__).with_name("spinning").touch()
    while True:
        try:
            {spin}
        except Exception:
            pass

def compare(peers):
    yield {fleet}

@check("site.loop", probes=[Probe("site-loop", "true", str)], fleet=compare)
def loop(node):
    yield {node}
"""
BACKTRACK = f"re.search({SLOW_PATTERN!r}, {ITS_BANE!r})"


@pytest.fixture
def start(tmp_path):
    started = []

    def start(checks, *arguments, **settings):
        (tmp_path / "config.yml").write_text(json.dumps(settings))
        (tmp_path / "book.yml").write_text(json.dumps({"checks": checks}))
        environment = {"RACKVET_CONFIG": str(tmp_path / "config.yml"), "RACKVET_STATE_DIR": str(tmp_path / "state")}
        started.append(start_cli("run", tmp_path / "book.yml", "--local", *arguments, environment=environment))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def plugin(folder, spin="pass", node="Fact(1)", fleet="ok('')"):
    (folder / "looping.py").write_text(PLUGIN.format(spin=spin, node=node, fleet=fleet))
    return str(folder)


def verdicts(process):
    code, results = report_of(process)
    return code, {check: result["status"] for (_, check), result in results.items() if result["status"] != "pass"}


def test_a_slow_pattern_is_blind_and_spoils_no_other_search():
    slow = re.compile(SLOW_PATTERN)
    with pytest.raises(Blind, match="did not finish in time"):
        search(slow, ITS_BANE)
    assert (search(slow, "aaa"), search(slow, "b"), search(re.compile("(?m)^É$", re.I), "x\né\n")) == (
        True,
        False,
        True,
    )


def test_a_slow_pattern_makes_its_check_unknown(start):
    slow = {"id": "slow", "run": f"echo {ITS_BANE}", "expect": {"matches": SLOW_PATTERN}}
    assert verdicts(start([slow, FINE])) == (3, {"slow": "unknown"})


def test_a_slow_product_pattern_makes_the_node_unknown(start, tmp_path):
    (tmp_path / "sys/class/dmi/id").mkdir(parents=True)
    (tmp_path / "sys/class/dmi/id/product_name").write_text(ITS_BANE)
    settings = {"profiles": {"odd": {"product": SLOW_PATTERN}}, "host_vars": {"rackvet_sysroot": str(tmp_path)}}
    assert verdicts(start([FINE], **settings)) == (3, {"fine": "unknown"})


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}x",
        f"{{{{ '{ITS_BANE}' | regex_replace('{SLOW_PATTERN}') }}}}",
        "{{ 9 ** (9 ** 9) }}",
    ],
)
def test_a_slow_template_is_refused_by_name(template):
    with pytest.raises(ConfigError, match="n1: slow is a template that did not finish"):
        make_node("n1", {"ansible_user": "{{ slow }}", "slow": template})


def test_an_inventory_script_ends_with_the_deadline(start, tmp_path):
    sleeper, script = Sleeper(), tmp_path / "hosts.sh"
    script.write_text(f"#!/bin/sh\n{sleeper}\n")
    script.chmod(0o755)
    process = start([FINE], "-i", script, "--deadline", "3s")
    assert "the deadline passed while" in process.communicate(timeout=60)[1]
    assert process.returncode == 3
    sleeper.wait_until_gone()


@pytest.mark.parametrize(
    "where", [{"node": "spin()"}, {"fleet": "spin()", "spin": BACKTRACK}], ids=["on a node", "over the fleet"]
)
def test_a_plugin_that_loops_is_unknown_at_the_deadline(start, tmp_path, where):
    process = start([{"use": "site.loop"}, FINE], "--deadline", "8s", plugins=plugin(tmp_path, **where))
    assert verdicts(process) == (3, {"site.loop": "unknown"})


def test_sigterm_gets_a_report_out_of_a_plugin_that_sleeps(start, tmp_path):
    process = start([{"use": "site.loop"}, FINE], plugins=plugin(tmp_path, "time.sleep(999)", node="spin()"))
    wait_until((tmp_path / "spinning").exists, "the plugin loops", PATIENCE)
    process.terminate()
    assert verdicts(process) == (130, {"site.loop": "unknown"})


def test_a_plugin_that_freezes_python_ends_the_process(start, tmp_path):
    process = start([{"use": "site.loop"}], "--deadline", "8s", plugins=plugin(tmp_path, BACKTRACK, node="spin()"))
    assert "looping.py" in process.communicate(timeout=PATIENCE * 2)[1]
    assert process.returncode == -signal.SIGVTALRM


def test_the_gate_lets_the_job_through_past_a_plugin_that_backtracks(tmp_path):
    (tmp_path / "config.yml").write_text(json.dumps({"plugins": plugin(tmp_path, BACKTRACK, node="spin()")}))
    (tmp_path / "book.yml").write_text("checks: [{use: site.loop}]")
    gate = [sys.executable, "-m", "rackvet", "gate", "--runbook", tmp_path / "book.yml"]
    done = subprocess.run([*gate, "--config", tmp_path / "config.yml"], capture_output=True, text=True, timeout=60)
    assert (done.returncode, "the budget was spent" in done.stdout) == (0, True)


def test_a_scheduler_that_hangs_leaves_the_run_some_time():
    with whole_command(2), pytest.raises(SchedulerError, match="gave no answer"):
        ask(str(Sleeper()).split(), 600)
