import pytest

from rackvet.config.host_vars import make_node
from rackvet.model.node import Bmc, Node

BMC = {"bmc_host": "bmc.example", "bmc_user": "ops"}


def test_every_variable_reaches_the_node(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ops")
    monkeypatch.setenv("SITE_SECRET", "hunter2")
    variables = {
        "index": 7,
        "site": {"domain": "{{ zone }}.example"},
        "zone": "oob",
        "ansible_host": "192.0.2.{{ index }}",
        "ansible_port": "{{ 2200 + index }}",
        "ansible_user": "ops",
        "ansible_ssh_private_key_file": "~/key",
        "ansible_ssh_common_args": "-o 'ProxyJump jump.example'",
        "rackvet_profile": "gb200",
        "rackvet_sysroot": "/host/",
        "bmc_host": "{{ inventory_hostname_short | regex_replace('^dgx', 'bmc') }}.{{ site.domain }}",
        "bmc_port": 623,
        "bmc_protocol": "IPMI",
        "bmc_user": "monitor",
        "bmc_password": "{{ lookup('env', 'SITE_SECRET') }}",
        "bmc_ca_file": "/etc/ca.pem",
        "bmc_verify_tls": False,
        "bmc_ipmi_cipher": 17,
    }
    bmc = Bmc("bmc07.oob.example", 623, "ipmi", "monitor", "hunter2", "/etc/ca.pem", False, 17)
    assert make_node("dgx07.example", variables) == Node(
        "dgx07.example",
        host="192.0.2.7",
        port=2207,
        user="ops",
        key_file="/home/ops/key",
        ssh_args=("-o", "ProxyJump jump.example"),
        profile="gb200",
        sysroot="/host",
        bmc=bmc,
    )


@pytest.mark.parametrize(("written", "address"), [("::1", "::1"), ("[2001:db8::1]", "2001:db8::1")])
def test_ipv6_addresses(written, address):
    assert make_node("a", {"ansible_host": written}).host == address


def test_the_inventory_s_password_wins_over_the_environment_s(monkeypatch):
    monkeypatch.setenv("RACKVET_BMC_PASSWORD", "general")
    assert make_node("a", BMC).bmc.password == "general"
    assert make_node("a", {**BMC, "bmc_password": "own"}).bmc.password == "own"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"ansible_host": "-oProxyCommand=x"}, "not a valid ansible_host"),
        ({"ansible_user": "-oProxyCommand=x"}, "not a valid user name"),
        ({"Ansible_User": "ops"}, "write it as ansible_user"),
        ({"bmc_host\N{NO-BREAK SPACE}": "bmc.example"}, "write it as bmc_host"),
        ({"ansible_port": "ssh"}, "ansible_port has to be a number"),
        ({"ansible_ssh_common_args": "-o 'open"}, "No closing quotation"),
        ({"ansible_host": "{{ gone }}"}, "'gone' is undefined"),
        ({"ansible_host": "{{ a }}", "a": "{{ ansible_host }}"}, "refers to itself"),
        ({"ansible_host": "{{ lookup('pipe', 'id') }}"}, "only the env lookup"),
        ({"ansible_host": "{{ ''.__class__.__mro__ }}"}, "cannot render"),
        ({"bmc_host": "https://ops:hunter2@bmc.example"}, "no scheme or port"),
        ({**BMC, "bmc_protocol": "snmp"}, "choose redfish or ipmi"),
        ({**BMC, "bmc_verify_tls": "maybe"}, "choose true or false"),
    ],
    ids=str,
)
def test_a_bad_variable_is_refused_with_its_node(refusal, variables, words):
    message = refusal(make_node, "dgx01", variables)
    assert message.startswith("dgx01: ")
    assert words in message
    assert "hunter2" not in message


@pytest.mark.parametrize("password", ["x{{hunter2}}", "{{ a hunter2", "{{ inner }}", ["hunter2"]], ids=str)
def test_a_password_that_cannot_be_read_is_not_shown(password):
    bmc = make_node("a", {**BMC, "bmc_password": password, "inner": "{% hunter2"}).bmc
    assert bmc.password is None
    assert bmc.problem
    assert "hunter2" not in bmc.problem
