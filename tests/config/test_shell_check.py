import json
import subprocess

import pytest

from rackvet.api import Evidence
from rackvet.config.expect import Expect
from rackvet.config.shell_check import shell_check
from rackvet.testing import run_check
from tests.support.judging import judge, only, view

EVERY_KIND = [
    {},
    {"exit": 0},
    {"equals": "0"},
    {"contains": "0"},
    {"absent": "x"},
    {"matches": "0"},
    {"number": {"max": 1}},
    {"number": {"min": 1}},
    {"number": {"warn_max": 1}},
    {"version": {"min": "1.2"}},
    {"same_across_nodes": True},
]


def run(command):
    done = subprocess.run(["sh", "-c", command], capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    return Evidence(command, done.stdout, done.stderr, done.returncode)


def results(expect, *evidence):
    views = [view({"shell:a": one}, name=f"n{number}") for number, one in enumerate(evidence)]
    return judge(shell_check("a", "command", Expect(**expect)), *views)


@pytest.mark.parametrize(
    ("expect", "command", "status"),
    [
        ({}, "true", "pass"),
        ({}, "false", "fail"),
        ({}, "ls /no/such/folder", "fail"),
        ({}, "! grep -q x /no/such/file", "unknown"),
        ({}, "/dev/null", "unknown"),
        ({}, "if true; then", "unknown"),
        ({"exit": [0, 3]}, "exit 3", "pass"),
        ({"exit": 2}, "ls /no/such/folder", "pass"),
        ({"exit": 1}, "true", "fail"),
        ({"number": {"warn_max": 80, "max": 95}}, "echo 80", "pass"),
        ({"number": {"warn_max": 80, "max": 95}}, "echo 95%", "warn"),
        ({"number": {"warn_max": 80, "max": 95}}, "echo 96", "fail"),
        ({"number": {"warn_min": 10}}, "echo 9", "warn"),
        ({"version": {"min": "2.15.4"}}, "echo lfs 2.15.10_ddn3", "pass"),
        ({"version": {"min": "2.15.4"}}, "echo v2.9.9", "fail"),
        ({"version": {"min": "2.15.0"}}, "echo 2.15", "pass"),
        ({"version": {"max": "2.15"}}, "echo 2.15.9", "pass"),
        ({"version": {"max": "2.15"}}, "echo 2.16", "fail"),
        ({"version": {"min": "570"}}, "echo 580; echo 580.1", "pass"),
        ({"version": {"min": "2.15"}}, "echo Warning: kmod 29.1 is old; echo 2.14.0", "unknown"),
        ({"version": {"min": "2.15"}}, "echo mlx5 is not loaded", "unknown"),
        ({"same_across_nodes": "rack"}, "echo a", "unknown"),
        ({"equals": "on"}, "echo ' on '", "pass"),
        ({"equals": 8}, "echo 8", "pass"),
        ({"equals": ""}, "true", "pass"),
        ({"equals": "active"}, "echo inactive; exit 3", "fail"),
        ({"equals": "0"}, "grep -c x /dev/null", "unknown"),
        ({"equals": "0", "exit": [0, 1]}, "grep -c x /dev/null", "pass"),
        ({"contains": ["a", "b"]}, "echo ab; echo a warning >&2", "pass"),
        ({"contains": ["a", "b"]}, "echo a", "fail"),
        ({"contains": "a"}, "echo trouble >&2", "unknown"),
        ({"absent": "x"}, "echo a", "pass"),
        ({"absent": "x"}, "echo a; echo x", "fail"),
        ({"absent": "x"}, "true", "unknown"),
        ({"absent": "x", "exit": 0}, "true", "pass"),
        ({"absent": "x"}, "echo a; kill -9 $$", "unknown"),
        ({"matches": "^b+$"}, "echo a; echo bb", "pass"),
        ({"matches": "^b+$"}, "echo abb", "fail"),
        ({"number": {"min": 1, "max": 90}}, "echo 90%", "pass"),
        ({"number": {"max": 90}}, "echo 90.5", "fail"),
        ({"number": {"min": 0}}, "echo -1", "fail"),
        ({"number": {"max": 90}}, "echo nan", "unknown"),
        ({"number": {"max": 90}}, "echo 1; echo 99", "unknown"),
        ({"number": {"max": 90}}, "true", "unknown"),
        ({"number": {"max": 0}, "exit": 0}, "cat /no/such/file | wc -l", "unknown"),
        ({"number": {"min": 1}}, "cat /no/such/file | wc -l", "unknown"),
        ({"same_across_nodes": True}, "true", "unknown"),
    ],
    ids=str,
)
def test_expectations_on_real_commands(expect, command, status):
    assert only(results(expect, run(command))).status == status


@pytest.mark.parametrize("expect", EVERY_KIND, ids=str)
def test_without_evidence_nothing_passes_or_fails(expect):
    blind = [
        run("no-such-tool"),
        run("no-such-tool | wc -l"),
        run("no-such-tool | grep 0"),
        Evidence("", "0", "rackvet: sudo refused: /usr/bin/dmesg\n"),
        Evidence("", "", "sudo: a password is required\n", 1),
        Evidence("", "0", exit_status=None, timed_out=True),
        Evidence("", "0", truncated=True),
        Evidence("", exit_status=None, not_run="connection dropped"),
    ]
    assert [result.status.value for result in results(expect, *blind)] == ["unknown"] * len(blind)


def test_a_failure_shows_the_figures():
    result = only(results({"number": {"max": 1048576}}, run("echo 1048577")))
    assert (result.observed, result.expected) == (1048577, "at most 1048576")


def test_same_across_nodes_blames_the_odd_one_even_when_only_the_end_differs():
    found = results({"same_across_nodes": True}, *("x" * 3000 + end for end in "aab"))
    assert {result.node: result.status for result in found} == {"n0": "pass", "n1": "pass", "n2": "fail"}


@pytest.mark.slow
def test_a_local_run_applies_variables_needs_severity_and_required(cli, write):
    write(
        "book.yml",
        """
        vars: {text: plain}
        checks:
          - {id: echo, run: "printf %s '{{ text }}'", expect: {equals: "{{ text }}"}}
          - {id: soft, run: exit 1, severity: warn, remedy: {action: reboot}}
          - {id: hard, run: exit 1}
          - {id: after, run: touch ran, needs: hard}
          - {id: vital, run: touch ran, needs: hard, required: true}
          - {id: elsewhere, run: touch ran, nodes: [other.example]}
          - {id: slow, run: sleep 60, timeout: 0.2}
          - {id: left-out, run: touch ran}
        """,
    )
    text = "it's $(touch ran)"
    done = cli("run", "book.yml", "--local", "--format", "json", "--skip", "left*", "--var", f"text={text}")
    found = {result["check"]: result for result in json.loads(done.stdout)["results"]}

    assert done.returncode == 1
    assert {check: result["status"] for check, result in found.items()} == {
        "echo": "pass",
        "soft": "warn",
        "hard": "fail",
        "after": "skip",
        "vital": "unknown",
        "elsewhere": "skip",
        "slow": "unknown",
    }
    assert (found["echo"]["observed"], found["soft"]["action"]) == (text, "reboot")


@pytest.mark.parametrize(
    ("expect", "measure", "output", "values"),
    [
        ({"number": {"max": 1}}, None, "7%", {"disk_use": 7}),
        ({"version": {"min": "1"}}, "lustre", "lfs 2.15.4", {"lustre": "2.15.4"}),
        ({}, "governor", "performance", {"governor": "performance"}),
        ({"contains": "a"}, None, "a", None),
    ],
)
def test_the_value_is_measured_even_if_it_fails(expect, measure, output, values):
    check = shell_check("site.disk-use", "command", Expect(**expect), measure)
    assert run_check(check, output).measurements.get("site") == values


@pytest.mark.parametrize("written", ["rack", {"within": "rack"}])
def test_nodes_are_compared_within_a_label(written):
    outputs = {"a1": "x", "a2": "x", "a3": "x", "b1": "y", "b2": "y", "b3": "x"}
    views = [view({"shell:a": text}, name=name, labels={"rack": name[0]}) for name, text in outputs.items()]
    found = judge(shell_check("a", "command", Expect(same_across_nodes=written)), *views)
    assert [result.node for result in found if result.status.is_problem] == ["b3"]
