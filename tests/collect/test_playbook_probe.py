"""A runbook's `playbook:` checks, with the real Ansible."""

import json
import os
import sys

import pytest

from rackvet.config.playbook_check import playbook_check
from tests.support.collecting import collect_all, report_of, start_audit
from tests.support.required import absent
from tests.support.sshd import Sshd

pytestmark = pytest.mark.slow

FAIL = {"name": "policy", "ansible.builtin.fail": {"msg": "not allowed"}}
PASS = {"ansible.builtin.assert": {"that": "true"}}
CASES = {
    "passing": {"ansible.builtin.command": "true"},
    "failing": FAIL,
    "rescued": {"block": [FAIL], "rescue": [PASS]},
    "relapsed": {"block": [{**FAIL, "name": "first try"}], "rescue": [FAIL]},
    "ignored": {"block": [{**FAIL, "ignore_errors": True}, PASS]},
    "idle": {"ansible.builtin.meta": "noop"},
    "pythonless": {"ansible.builtin.ping": {}, "vars": {"ansible_python_interpreter": "/nonexistent"}},
}


def write_playbook(path, tasks, **play):
    path.write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks, **play}]))
    return str(path)


def on(name, task):
    return {**task, "when": f"inventory_hostname == '{name}'"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("lab"), CASES, down=["dead"]) as lab:
        variables = {"ansible_python_interpreter": sys.executable, "ansible_pipelining": True}
        cases = write_playbook(lab.folder / "cases.yml", [on(*case) for case in CASES.items()], vars=variables)
        (lab.folder / "broken.yml").write_text("- hosts: all\n  tasks:\n    - no_such_module: {}\n")
        checks = [
            {"id": "cases", "playbook": cases},
            {"id": "broken", "playbook": str(lab.folder / "broken.yml"), "nodes": "passing"},
        ]
        return report_of(start_audit(lab, checks, "-w", ",".join([*CASES, "dead"])))[1]


@pytest.mark.parametrize(
    ("node", "check", "status", "words"),
    [
        ("passing", "cases", "pass", "no task failed"),
        ("failing", "cases", "fail", "task failed: policy"),
        ("rescued", "cases", "pass", "no task failed"),
        ("relapsed", "cases", "fail", "task failed: policy"),
        ("ignored", "cases", "pass", "no task failed"),
        ("idle", "cases", "unknown", "ran no task"),
        ("pythonless", "cases", "unknown", "interpreter"),
        ("dead", "cases", "skip", "needs node.reachable"),
        ("passing", "broken", "unknown", "no_such_module"),
    ],
)
def test_each_outcome(results, node, check, status, words):
    assert results[node, check]["status"] == status, results[node, check]
    assert words in results[node, check]["summary"]


def accounts(lab, names, tasks, **play):
    """Straight to Ansible, without the login that a run makes first."""
    check = playbook_check("site", write_playbook(lab.folder / "site.yml", tasks, **play))
    [probe] = check.probes
    found = collect_all(lab, "ssh", names, [probe])
    return [(json.loads(evidence[probe.key].stdout), evidence[probe.key].timed_out) for evidence in found.values()]


def test_unreachable_hosts_and_wrong_keys_are_errors(lab):
    lab.known_hosts.write_text(lab.known_hosts_line("n2", lab.key))
    found = accounts(lab, ["n1", "n2", "dead"], [{"ansible.builtin.raw": "true"}])
    causes = ["host key is known", "IDENTIFICATION HAS CHANGED", "Connection refused"]
    assert [cause in account["error"] for cause, (account, _) in zip(causes, found, strict=True)] == [True] * 3, found
    assert lab.logins == 0


def test_a_host_whose_play_was_cut_short_by_another_does_not_pass(lab):
    (failed, _), (bystander, _) = accounts(lab, ["n1", "n2"], [PASS, on("n1", FAIL), PASS], any_errors_fatal=True)
    assert (failed["error"], len(failed["failed"])) == ("", 1)
    assert bystander["error"]


def test_variables_and_roles_beside_the_playbook_are_found(lab):
    (lab.folder / "group_vars").mkdir()
    (lab.folder / "group_vars" / "all.yml").write_text("answer: 42\n")
    (lab.folder / "roles" / "policy" / "tasks").mkdir(parents=True)
    (lab.folder / "roles" / "policy" / "tasks" / "main.yml").write_text("- assert: {that: answer == 42}\n")
    assert accounts(lab, ["n1"], [], roles=["policy"]) == [({"ok": 1, "failed": [], "error": ""}, False)]


def test_a_hung_task_times_out_and_spares_the_other_hosts(lab, sleeper):
    if os.getuid():
        absent("only an sshd that runs as root can give the task a terminal")
    tasks = [on("n1", {"ansible.builtin.raw": f"{sleeper}", "timeout": 2}), PASS]
    (_, hung), (other, other_hung) = accounts(lab, ["n1", "n2"], tasks)
    assert (hung, other_hung, other) == (True, False, {"ok": 1, "failed": [], "error": ""})
    sleeper.wait_until_gone()
