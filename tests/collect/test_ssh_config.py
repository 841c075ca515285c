"""Nodes that share one `ssh -G` get just what OpenSSH says of each. `ssh -G` connects to nothing."""

import subprocess
from unittest import mock

import pytest

from rackvet.collect.ssh_config import SshConfig
from rackvet.model.node import Node
from tests.support.required import program

NODES = [
    *map(Node, ["n1", "n2", "n3", "n12", "login1", "N4"]),
    Node("n5", host="127.0.0.5"),
    Node("n6", port=2222),
    Node("n7", user="other"),
    Node("n8", ssh_args=("-o", "ControlPath=/nowhere/%C")),
]
CONFIGS = [
    "",
    "Host n? !n2\n  User admin\nHost 127.* n12\n  Port 2200",
    "  HOST\tn2 login*\r\n  ProxyJump n1\r\n",
    'Host "n2"\n  Port 2',
    'Ho"st" n2\n  Port 2',
    "Host=n2\n  Port 2",
    "Host n2 # the odd one\n  Port 2",
    "Host n*\n  HostName n1",
    "HostName %h.invalid",
    "ControlPath /nowhere/%C",
    "UserKnownHostsFile /nowhere/%h",
    "Match host n2\n  Port 2",
    "Match final all\nHost n4\n  Port 4",
    "Include INCLUDED",
    "Host n2 n3\n  Include INCLUDED",
    "Host n1\n HostName 127.0.0.1\nHost n2\n HostName 127.0.0.2\n Port 2\nHost n3\n HostName 127.0.0.3",
    "Host n1\n HostName 127.1\nHost n2\n HostName TWO.invalid\nHost N3 n12\n HostName a.invalid\n HostName b.invalid",
    "Host n1\n HostName a.invalid\nHost n? !n3\n HostName b.invalid\nHost n2 n3\n HostName c.invalid",
    "Host n1\n Port 1\nHost *\n Port 9\nHost n2\n Port 1",
    "Host n1\n HostName a.invalid\nHost n2\n HostName b.invalid\nHost b.*\n Port 2\nMatch final all",
    "Match final all\n HostName a.invalid\nHost n1\n HostName a.invalid\nHost n2\n HostName b.invalid",
    "Include NAMES",
    "Host n12\n  Include NAMES",
    "Host n2 n3\n  Include NAMES",
    "Include NAMES\nHost n*\n HostName a.invalid",
]


def config_of(folder, text):
    program("ssh")
    (folder / "included").write_text("Host n3\n  Port 3\n")
    (folder / "names").write_text("Host n1\n HostName n1\nHost n2\n HostName a.invalid\nHost n3\n HostName b.invalid\n")
    (folder / "config").write_text(text.replace("INCLUDED", f"{folder}/included").replace("NAMES", f"{folder}/names"))
    return folder / "config"


@pytest.mark.slow
@pytest.mark.parametrize("text", CONFIGS)
def test_each_node_gets_its_own_options(tmp_path, text):
    file = config_of(tmp_path, text)
    config = SshConfig(file)
    for node in NODES:
        command = [config.program, "-G", "-T", "-F", file, *config.destination(node)]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        resolved = [f"{name} {value}" for name, values in config.resolve(node).options.items() for value in values]
        assert sorted(resolved) == sorted(said.splitlines()), node


def test_openssh_is_asked_once_for_each_kind_of_node(tmp_path):
    config = SshConfig(
        config_of(tmp_path, "# ProxyCommand nc %h %p\nHost n1*\n  Port 1\nMatch final all\n  User admin")
    )
    with mock.patch("subprocess.run", wraps=subprocess.run) as run:
        ports = [config.resolve(Node(f"n{number}")).get("port") for number in range(100)]
    assert (ports.count("1"), ports.count("22")) == (11, 89)
    assert run.call_count == 3  # the first lists the files


def test_a_hostname_for_each_node_does_not_make_it_a_kind_of_its_own(tmp_path):
    blocks = (f"Host n{number}\n  HostName 127.0.1.{number}\n  User admin\n" for number in range(250))
    config = SshConfig(config_of(tmp_path, "".join(blocks) + "Host *\n  Port 2200"))
    with mock.patch("subprocess.run", wraps=subprocess.run) as run:
        hosts = [config.resolve(Node(f"n{number}")) for number in range(250)]
    assert [host.get("hostname") for host in hosts] == [f"127.0.1.{number}" for number in range(250)]
    assert {(host.get("user"), host.get("port")) for host in hosts} == {("admin", "2200")}
    assert run.call_count == 2
