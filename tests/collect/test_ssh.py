"""If `ssh node` works, rackvet works."""

import base64
import hmac
import os
import pty
import random
import signal
import socket
import subprocess
import threading
import time

import pytest

from rackvet.collect import ssh, ssh_config
from rackvet.collect.workers import in_background
from rackvet.model.node import Node
from rackvet.model.probe import Trouble
from tests.support.collecting import (
    HELLO,
    REMOTE_TRANSPORTS,
    collect,
    collect_all,
    login_of,
    report_of,
    start_audit,
)
from tests.support.required import program, wait_until
from tests.support.sshd import make_key, public_key

pytestmark = pytest.mark.slow

# The ssh transport hands these logins to openssh, which so needs no turn of its own.
through_openssh = pytest.mark.parametrize("transport", [name for name in REMOTE_TRANSPORTS if name != "openssh"])


def trouble(lab, node="n1", transport="ssh"):
    evidence = collect(lab, transport, [HELLO], node)
    assert bool(login_of(evidence).trouble) != (evidence["hello"].stdout == "hello\n")
    return login_of(evidence).trouble


def clients(lab):
    """Which program made each connection."""
    lines = [line for line in lab.log.read_text().splitlines() if "remote software version" in line]
    return ["paramiko" if "paramiko" in line else "openssh" for line in lines]


def keygen(*arguments):
    subprocess.run([program("ssh-keygen"), "-q", *arguments], check=True, capture_output=True)


@pytest.fixture
def lab(make_lab):
    return make_lab("n1", "n2", "n3", down=["dead"], options="LogLevel DEBUG1")


@pytest.fixture
def agent(tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen([program("ssh-agent"), "-D", "-a", path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
        yield process
        process.kill()


def use_encrypted_key(lab):
    """Leaves the key without its passphrase beside it, for the agent."""
    plain = lab.folder / "plain_key"
    plain.touch(0o600)
    plain.write_bytes(lab.key.read_bytes())
    keygen("-p", "-a", "1", "-N", "a passphrase", "-f", lab.key)
    return plain


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_a_plain_key_uses_paramiko_alone(lab, kind):
    key = make_key(lab.folder / kind, kind)
    lab.authorized_keys.write_text(public_key(key))
    assert trouble(lab, Node("n1", key_file=str(key))) is None
    assert clients(lab) == ["paramiko"]


def test_include_and_match_are_read_as_openssh_reads_them(lab):
    included = lab.folder / "included"
    included.write_text(lab.client_config())
    lab.ssh_config.write_text(
        f"Include {included}\nMatch originalhost n2\n  User no-such-user\nMatch final all\n  ConnectTimeout 99\n"
    )
    assert trouble(lab) is None
    assert clients(lab) == ["paramiko"]
    assert trouble(lab, "n2") is Trouble.DENIED


def test_many_logins_share_an_agent(make_lab, agent):
    names = [f"n{number}" for number in range(8)]
    lab = make_lab(*names, options="LogLevel DEBUG1")
    subprocess.run([program("ssh-add"), "-q", use_encrypted_key(lab)], check=True)
    lab.ssh_config.write_text(lab.client_config(IdentitiesOnly="no"))
    assert [found["hello"].stdout for found in collect_all(lab, "ssh", names, [HELLO]).values()] == ["hello\n"] * 8
    assert clients(lab) == ["paramiko"] * 8


def test_an_encrypted_key_works_through_the_agent(lab, agent):
    plain = use_encrypted_key(lab)
    assert trouble(lab) is Trouble.DENIED
    subprocess.run([program("ssh-add"), "-q", plain], check=True)
    assert trouble(lab) is None


def test_a_frozen_agent_neither_hangs_the_run_nor_fails_the_node(lab, agent, monkeypatch):
    lab.ssh_config.write_text(lab.client_config(IdentitiesOnly="no"))
    agent.send_signal(signal.SIGSTOP)
    assert in_background(lambda: trouble(lab)).result(60) is None
    use_encrypted_key(lab)
    monkeypatch.setattr(ssh, "SILENCE_SECONDS", 0.5)
    assert in_background(lambda: trouble(lab)).result(60) is Trouble.CONTROLLER


def test_4000_hashed_known_hosts(lab):
    def hashed(line):
        name, key = line.split(" ", 1)
        salt = randomness.randbytes(20)
        digest = hmac.digest(salt, name.encode(), "sha1")
        return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()} {key}"

    randomness = random.Random(0)
    old_key = make_key(lab.folder / "old_key")
    lab.known_hosts.write_text(lab.known_hosts_line("n1") + lab.known_hosts_line("n2", old_key))
    keygen("-H", "-f", lab.known_hosts)
    key = public_key(lab.host_key)
    others = "".join(hashed(f"other{number} {key}\n") for number in range(4000))
    lab.known_hosts.write_text(others + lab.known_hosts.read_text())
    assert trouble(lab) is None
    assert clients(lab) == ["paramiko"]
    assert (trouble(lab, "n2"), trouble(lab, "n3")) == (Trouble.CHANGED_KEY, Trouble.UNKNOWN_KEY)


def test_a_host_known_only_by_another_kind_of_key(make_lab, tmp_path):
    other = make_key(tmp_path / "ecdsa", "ecdsa")
    lab = make_lab("n1", options=f"HostKey {other}")
    lab.known_hosts.write_text(lab.known_hosts_line("n1", other))
    assert trouble(lab) is None


def test_a_host_authority_and_its_revocations(make_lab, tmp_path):
    authority, host_key = make_key(tmp_path / "ca"), make_key(tmp_path / "host")
    keygen("-s", authority, "-h", "-I", "host", f"{host_key}.pub")
    lab = make_lab("n1", options=f"HostKey {host_key}\nHostCertificate {host_key}-cert.pub")
    lab.known_hosts.write_text(f"@cert-authority * {public_key(authority)}\n")
    assert trouble(lab) is None
    lab.known_hosts.write_text(f"{lab.known_hosts_line('n1', host_key)}@revoked * {public_key(host_key)}\n")
    assert trouble(lab) is Trouble.CHANGED_KEY


@pytest.mark.parametrize("named", [False, True])
def test_a_user_certificate(make_lab, tmp_path, named):
    authority = make_key(tmp_path / "ca")
    lab = make_lab("n1", options=f"TrustedUserCAKeys {authority}.pub")
    lab.authorized_keys.write_text("")
    keygen("-s", authority, "-I", "user", "-n", lab.user, f"{lab.key}.pub")
    if named:
        certificate = (lab.folder / "user_key-cert.pub").rename(tmp_path / "certificate")
        lab.ssh_config.write_text(lab.client_config(CertificateFile=certificate))
    assert trouble(lab) is None


def test_an_open_master_connection_is_used(lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("master") / "s"
    lab.ssh_config.write_text(lab.client_config(ControlPath=path))
    with subprocess.Popen([program("ssh"), "-F", lab.ssh_config, "-MN", "n1"], stdin=subprocess.DEVNULL) as master:
        try:
            wait_until(path.exists, "the master is up")
            assert (trouble(lab), clients(lab)) == (None, ["openssh"])
        finally:
            master.kill()  # OpenSSH can miss a TERM


@through_openssh
def test_behind_a_jump_host_only_the_nodes_own_trouble_blames_it(make_lab, transport):
    lab = make_lab("jump", "n1", "n2", "n3", "n4", "n5", down=["dead", "dead-jump", "silent-jump"])
    ways = {
        "n1": ("-J", "jump"),
        "n2": (f"-oProxyCommand=ssh -F {lab.ssh_config} -W %h:%p jump",),
        "dead": ("-J", "jump"),
        "n3": ("-J", "dead-jump"),
        "n4": ("-J", "silent-jump", "-oConnectTimeout=1"),
        "n5": ("-J", "no-such-user@jump"),
    }
    with socket.create_server((lab.addresses["silent-jump"], lab.port)):
        found = collect_all(lab, transport, [Node(name, ssh_args=way) for name, way in ways.items()], [HELLO])
    troubles = [login_of(evidence).trouble for evidence in found.values()]
    assert troubles == [None, None, Trouble.REFUSED, *[Trouble.JUMP_HOST] * 3]


def test_a_deadline_behind_a_silent_jump_host_does_not_blame_the_node(lab, monkeypatch):
    monkeypatch.setattr("rackvet.collect.collector._FAIR_WAIT", 0)
    with socket.create_server((lab.addresses["dead"], lab.port)):
        evidence = collect(lab, "ssh", [HELLO], Node("n1", ssh_args=("-J", "dead")), deadline=time.monotonic() + 1)
    assert evidence["login"].not_run == "the run reached its deadline"


def test_the_inventorys_ssh_arguments_are_used(lab):
    inventory = lab.folder / "hosts.ini"
    inventory.write_text("n1 ansible_ssh_common_args='-o ProxyJump=n2'\n")
    code, _ = report_of(start_audit(lab, [], "-i", inventory))
    assert (code, lab.logins) == (0, 2)


def test_without_an_ssh_program_plain_logins_work_and_keys_are_checked(lab, monkeypatch):
    monkeypatch.setattr(ssh_config, "find_program", lambda name: None)
    lab.known_hosts.write_text(lab.known_hosts_line("n1") + lab.known_hosts_line("n2", lab.key))
    lab.ssh_config.write_text("Host dead\n  ProxyJump n1\n" + lab.client_config())
    troubles = [trouble(lab, name) for name in ("n1", "n2", "n3", "dead")]
    assert troubles == [None, Trouble.CHANGED_KEY, Trouble.UNKNOWN_KEY, Trouble.CONTROLLER]


def test_without_an_ssh_program_a_login_is_not_sent_round_its_proxy(lab, monkeypatch):
    monkeypatch.setattr(ssh_config, "find_program", lambda name: None)
    assert trouble(lab, Node("n1", ssh_args=("-J", "n2"))) is Trouble.CONTROLLER


def test_a_site_may_accept_new_keys_but_never_changed_ones(lab):
    lab.known_hosts.write_text(lab.known_hosts_line("n2", lab.key))
    lab.ssh_config.write_text(lab.client_config(StrictHostKeyChecking="no"))
    assert (trouble(lab), trouble(lab, "n2")) == (None, Trouble.CHANGED_KEY)


def test_ansibles_own_variables_cannot_turn_key_checking_off(lab):
    lab.known_hosts.write_text("")
    (lab.folder / "host_vars").mkdir()
    lax = f"ansible_host_key_checking: false\nansible_ssh_args: -F {lab.ssh_config} -o StrictHostKeyChecking=no\n"
    (lab.folder / "host_vars" / "n1.yml").write_text(lax)
    (lab.folder / "hosts.ini").write_text("n1\n")
    evidence = collect(lab, "ansible", [HELLO], inventory=str(lab.folder / "hosts.ini"))
    assert (login_of(evidence).trouble, lab.logins) == (Trouble.UNKNOWN_KEY, 0)


@through_openssh
def test_nothing_prompts_even_on_a_terminal(make_lab, transport, tmp_path):
    lab = make_lab("n1", "n2", "n3", options="AuthenticationMethods any")
    use_encrypted_key(lab)
    lab.known_hosts.write_text(lab.known_hosts_line("n1"))
    lab.ssh_config.write_text("Host n3\n  ProxyJump n2\n" + lab.client_config(StrictHostKeyChecking="ask"))
    askpass = tmp_path / "askpass"
    askpass.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    askpass.chmod(0o755)
    screen, terminal = pty.openpty()
    on_terminal = ["setsid", "-w", "sh", "-c", f'exec "$@" <>{os.ttyname(terminal)}', "-"]
    environment = {"DISPLAY": "none", "SSH_ASKPASS": str(askpass)}
    code, results = report_of(
        start_audit(lab, [], "-w", "n[1-3]", "--transport", transport, under=on_terminal, environment=environment)
    )
    os.write(terminal, b"end")
    shown = os.read(screen, 1000)
    os.close(screen), os.close(terminal)
    causes = [result["summary"].partition(": ")[2] for result in results.values()]
    assert (code, causes) == (3, ["login refused", "unknown host key", "jump host failed"])
    assert (shown, (tmp_path / "asked").exists()) == (b"end", False)


def test_cancelling_ends_a_connection_that_is_still_being_made(lab):
    address = lab.addresses["dead"], lab.port
    with socket.create_server(address, backlog=0), socket.create_connection(address):  # the next one gets no answer
        cancelled = threading.Event()
        threading.Timer(0.5, cancelled.set).start()
        node = Node("dead", ssh_args=("-oConnectTimeout=100",))
        evidence = in_background(lambda: collect(lab, "ssh", [HELLO], node, cancelled=cancelled)).result(30)
    assert evidence["hello"].not_run == "the run was interrupted"
