"""The script on the node: deadlines, lanes, stuck processes, intrusive probes and root."""

import os
import shlex
import subprocess
import threading
from pathlib import Path

import pytest

from rackvet.collect import script
from rackvet.collect.script import Script
from rackvet.collect.workers import in_background
from rackvet.model.check import SUDO_REFUSED
from rackvet.model.node import Node
from tests.support.collecting import HELLO, PATIENCE, collect, collect_all, private, probe, unkillable
from tests.support.required import program, wait_until


def test_shellcheck_is_content():
    done = subprocess.run([program("shellcheck"), *Path(script.__file__).parent.glob("*.sh")], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.parametrize("shell", [["dash"], ["bash", "--posix"]], ids=str)
def test_either_shell_runs_it_and_only_whole_frames_count(shell):
    text = Script(Node("n1"), [HELLO])
    output = subprocess.run([program(shell[0]), *shell[1:], "-s"], input=text.text, capture_output=True).stdout
    assert text.parse(output)["hello"].stdout == "hello\n"
    whole = output.index(b"\n", output.index(b" end ")) + 1
    assert [cut for cut in range(whole) if text.parse(output[:cut])] == []


@pytest.mark.slow
def test_what_hangs_is_ended_and_drops_only_the_rest_of_its_lane(lab, sleeper):
    brief = {"timeout": 2, "grace": 0.2}
    evidence = collect(
        lab,
        "ssh",
        [
            probe("before", "echo fine", lane="driver"),
            probe("hung", f"echo so far; {sleeper}", lane="driver", **brief),
            probe("after", "echo fine", lane="driver"),
            probe("deaf", f"trap '' TERM; {sleeper}", **brief),
            probe("parent", f"{sleeper} & setsid {sleeper} & echo done", **brief),
            probe("daemon", f"setsid {sleeper} >/dev/null 2>&1 & echo done"),
            HELLO,
        ],
    )
    assert {name: (found.stdout, found.timed_out) for name, found in evidence.items() if name != "login"} == {
        "before": ("fine\n", False),
        "hung": ("so far\n", True),
        "after": ("", True),
        "deaf": ("", True),
        "parent": ("done\n", False),
        "daemon": ("done\n", False),
        "hello": ("hello\n", False),
    }
    assert evidence["after"].not_run == "not run, because the hung probe hung"
    sleeper.wait_until_gone()


@pytest.mark.slow
def test_a_lane_runs_in_turn_and_goes_on_after_a_failure(lab, tmp_path):
    steps = [f"sleep 0.2; echo 1 >{tmp_path}/order; exit 1", f"cat {tmp_path}/order"]
    evidence = collect(lab, "local", [probe(f"p{n}", step, lane="driver") for n, step in enumerate(steps)])
    assert evidence["p1"].stdout == "1\n"


def survives_sigkill(lab, command, sleeper):
    """Returns the evidence of the run in which it gets stuck and of the next, having seen that it ran only once."""
    probes = [probe(f"{sleeper}", command, timeout=2, grace=0.2), HELLO]  # a name that no other test's probe has
    running = in_background(lambda: collect(lab, "ssh", probes))
    with unkillable(sleeper.wait_until_running()):
        runs = running.result(PATIENCE), collect(lab, "ssh", probes)
        assert len(sleeper.pids()) == 1
    sleeper.wait_until_gone()
    return runs


@pytest.mark.slow
def test_an_unkillable_probe_is_reported_and_not_started_again(lab, sleeper):
    first, second = survives_sigkill(lab, f"{sleeper}", sleeper)
    assert first[f"{sleeper}"].timed_out and second[f"{sleeper}"].timed_out
    assert "still stuck from an earlier run" in second[f"{sleeper}"].stderr
    assert first["hello"].stdout == second["hello"].stdout == "hello\n"
    assert collect(lab, "ssh", [probe(f"{sleeper}", "echo freed")])[f"{sleeper}"].stdout == "freed\n"


@pytest.mark.slow
def test_no_output_is_lost_when_many_scripts_compete(lab):
    probes = [probe(f"p{n}", f"seq {n * 500}; echo {n} >&2; exit {n}") for n in range(1, 21)]
    expected = {f"p{n}": ("".join(f"{i + 1}\n" for i in range(n * 500)), f"{n}\n", n) for n in range(1, 21)}
    for evidence in collect_all(lab, "local", [f"n{n}" for n in range(12)], probes).values():
        del evidence["login"]
        assert {name: (e.stdout, e.stderr, e.exit_status) for name, e in evidence.items()} == expected


@pytest.mark.slow
def test_output_that_could_not_be_stored_is_not_taken_for_whole(lab):
    lab.set_login("n1", first="trap '' XFSZ; ulimit -f 1")
    found = collect(lab, "ssh", [probe("long", "seq 1000")])["long"]
    assert found.not_run and found.exit_status is None


@pytest.mark.slow
class TestIntrusive:
    @pytest.fixture
    def run(self, lab, tmp_path):
        def run(command, busy_command=":", cancelled=None, **options):
            load = probe("load", command, busy_command=busy_command, **options)
            return collect(lab, "ssh", [load], Node("n1", sysroot=str(tmp_path)), cancelled=cancelled)["load"]

        return run

    @pytest.mark.parametrize(
        ("busy_command", "reason"),
        [("echo job 7", "the node is in use: job 7"), ("exit 1", "could not tell whether the node is idle")],
    )
    def test_it_runs_only_on_a_node_known_to_be_idle(self, run, tmp_path, busy_command, reason):
        assert run(f"touch {tmp_path}/ran", busy_command).not_run == f"not run: {reason}"
        assert not (tmp_path / "ran").exists()

    def test_its_setup_serves_the_busy_command_too(self, run):
        assert run("tool loaded", "tool -n", setup="alias tool=echo").stdout == "loaded\n"

    def test_it_holds_the_node_until_it_has_wound_down_after_a_cancel(self, run, tmp_path, sleeper):
        wind_down = f"touch {tmp_path}/termed; until [ -e {tmp_path}/go ]; do sleep 0.1; done; touch {tmp_path}/stopped"
        cancelled = threading.Event()
        in_background(lambda: run(f"trap '{wind_down}; exit' TERM; {sleeper} & wait", cancelled=cancelled, grace=60))
        sleeper.wait_until_running()
        cancelled.set()
        wait_until((tmp_path / "termed").exists, "it gets TERM")
        assert run("echo second").not_run == "not run: another intrusive test holds the node"
        (tmp_path / "go").touch()
        sleeper.wait_until_gone()
        assert (tmp_path / "stopped").exists()
        assert run("echo third").stdout == "third\n"

    def test_its_timeout_gives_term_and_then_the_grace(self, run, sleeper):
        found = run(f"trap 'sleep 1.2; echo stopped; exit' TERM; {sleeper} & wait", timeout=2, grace=60)
        assert (found.stdout, found.timed_out) == ("stopped\n", True)


@pytest.mark.slow
class TestRoot:
    """The real sudo, for the user nobody, with a sudoers file that only the login's mount namespace sees."""

    @pytest.fixture
    def allow(self, lab):
        program("sudo")
        if os.getuid():
            pytest.skip("only root can set up a sudoers file")

        def allow(rules):
            sudoers = lab.folder / "sudoers"
            sudoers.write_text(f"Defaults use_pty, !fqdn, !syslog, !mail_no_user, !mail_no_perms\n{rules}\n")
            sudoers.chmod(0o440)
            become = f"exec {program('setpriv')} --reuid nobody --regid 65534 --clear-groups /bin/sh"
            setup = f'mount --bind {sudoers} /etc/sudoers && mount -t tmpfs none /run && cd / && {become} "$@"'
            lab.set_login("n1", shell=shlex.join([*private("--mount"), "sh", "-c", setup, "-"]))

        return allow

    def test_an_exact_rule_is_enough_and_a_refusal_names_the_command(self, lab, allow):
        allow("nobody ALL=(root) NOPASSWD: /usr/bin/id -u, /usr/bin/false, /usr/bin/cat")
        commands = ["as_root id -u", "as_root false", "as_root id -g", "as_root no-such-tool", "echo in | as_root cat"]
        evidence = collect(lab, "ssh", [probe(command, command) for command in commands])
        allowed, failing, refused, missing, piped = (evidence[command] for command in commands)
        assert (allowed.stdout, piped.stdout, missing.exit_status) == ("0\n", "in\n", 127)
        assert (failing.exit_status, failing.stderr) == (1, "")
        assert f"{SUDO_REFUSED}/usr/bin/id -g\n" in refused.stderr

    @pytest.mark.parametrize("other_rule", ["", "nobody ALL=(root) NOPASSWD: /usr/bin/true"])
    def test_a_sudo_that_wants_a_password_is_a_refusal(self, lab, allow, other_rule):
        allow(f"nobody ALL=(root) ALL\n{other_rule}")
        found = collect(lab, "ssh", [probe("root", "as_root id -u")])["root"]
        assert (found.exit_status, SUDO_REFUSED in found.stderr) == (1, True)

    @pytest.mark.parametrize("ending", ["timeout", "cancel"])
    def test_a_hung_probe_that_ignores_term_does_not_outlive_the_run(self, lab, allow, sleeper, ending):
        allow("nobody ALL=(root) NOPASSWD: ALL")
        command = f"as_root sh -c 'trap \"\" TERM HUP; exec {sleeper}'"
        hung = probe("hung", command, timeout=2 if ending == "timeout" else PATIENCE)
        cancelled = threading.Event()
        running = in_background(lambda: collect(lab, "ssh", [hung], cancelled=cancelled))
        assert Path(f"/proc/{sleeper.wait_until_running()}").stat().st_uid == 0
        if ending == "cancel":
            cancelled.set()
        assert running.result(PATIENCE)["hung"].exit_status is None
        sleeper.wait_until_gone()

    def test_an_unkillable_probe_is_not_started_again(self, lab, allow, sleeper):
        allow("nobody ALL=(root) NOPASSWD: ALL")
        _, second = survives_sigkill(lab, f"as_root {sleeper}", sleeper)
        assert "still stuck from an earlier run" in second[f"{sleeper}"].stderr
