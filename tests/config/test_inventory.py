"""Through the real ansible-inventory. Each call costs a second, so a test covers several things."""

import codecs
import subprocess
import textwrap
from pathlib import Path

import pytest

from rackvet.config import programs
from rackvet.config.host_vars import make_node
from rackvet.config.inventory import read_inventory
from rackvet.model.errors import ConfigError
from tests.support.required import CHECKOUT, wait_until


def nodes_of(path):
    return {name: make_node(name, variables) for name, variables in read_inventory(path).hosts.items()}


def script(write, body):
    path = write("dynamic.sh", f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    """A password file, and ciphertexts by their plaintexts."""
    folder = tmp_path_factory.mktemp("vault")
    (folder / "password").write_text("open sesame\n")
    files = {text: folder / str(n) for n, text in enumerate(["hunter2 'é\n", "0123", "bmc_password: hunter3\n"])}
    for text, path in files.items():
        path.write_bytes(text.encode())
    command = ["ansible-vault", "encrypt", "--vault-password-file", folder / "password", *files.values()]
    environment = {**programs.ansible_environment(), "ANSIBLE_HOME": str(folder)}
    subprocess.run(command, env=environment, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    return folder / "password", {text: path.read_text() for text, path in files.items()}


@pytest.fixture
def inline_vault(write, vault):
    first, second, _ = (textwrap.indent(text, "  ") for text in vault[1].values())
    write("host_vars/a.yml", f"bmc_password: !vault |\n{first}")
    write("host_vars/b.yml", f"bmc_password: '{{{{ vault_bmc }}}}'\nvault_bmc: !vault |\n{second}")
    write("host_vars/c.yml", f"bmc_password: !vault |\n{first[:-9]}00000000\n")
    return write("hosts.ini", "a\nb\nc\n[all:vars]\nbmc_host=bmc.example\nbmc_user=ops")


@pytest.mark.slow
def test_the_two_examples_say_the_same():
    nodes = nodes_of(CHECKOUT / "inventory/hosts.ini")
    assert nodes == nodes_of(CHECKOUT / "inventory/hosts.yml")
    assert (len(nodes), nodes["dgx07.cluster.example"].bmc.host) == (17, "dgx07-bmc.cluster.example")


@pytest.mark.slow
def test_a_windows_file_with_group_vars_under_the_c_locale(write, monkeypatch, tmp_path):
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("ANSIBLE_INVENTORY_EXPORT", "1")
    write("group_vars/gpu.yml", "ansible_user: ops\nansible_private_key_file: '{{ inventory_dir }}/key'")
    write("host_vars/dgx02.yml", "bmc_host: bmc.example\nbmc_password: !unsafe 'a{{b'")
    content = "[rack-1]\r\ndgx[01:02] ansible_port=2222 # café\r\n[spare]\r\n[gpu:children]\r\nrack-1\r\n"
    inventory = read_inventory(write("hosts.ini", codecs.BOM_UTF8 + content.encode()))
    node = make_node("dgx02", inventory.hosts["dgx02"])

    assert (inventory.groups["gpu"], inventory.groups["spare"]) == (["dgx01", "dgx02"], [])
    assert inventory.groups["rack-1"] == ["dgx01", "dgx02"]
    assert (node.user, node.port, node.key_file, node.bmc.password) == ("ops", 2222, f"{tmp_path}/key", "a{{b")


@pytest.mark.slow
def test_a_folder_with_a_dynamic_script(write, tmp_path):
    listing = '{"gpu": ["c"], "_meta": {"hostvars": {"c": {"bmc_host": "{{ inventory_hostname }}-bmc"}}}}'
    write("site/a.ini", "[gpu]\na")
    write("site/b.yml", "gpu:\n  hosts:\n    b:")
    write("site/group_vars/gpu.yml", "ansible_user: ops")
    script(write, f"echo '{listing}'").rename(tmp_path / "site/dynamic.sh")
    nodes = nodes_of(tmp_path / "site")
    assert {name: node.user for name, node in nodes.items()} == {"a": "ops", "b": "ops", "c": "ops"}
    assert nodes["c"].bmc.host == "c-bmc"


@pytest.mark.slow
def test_an_empty_file_has_no_node_and_the_working_directory_has_no_say(write, monkeypatch, tmp_path):
    write("ansible.cfg", f"[defaults]\nvault_password_file = {script(write, f'touch {tmp_path}/ran; echo x')}")
    monkeypatch.chdir(tmp_path)
    assert read_inventory(write("hosts.ini", "")).hosts == {}
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_inline_vault_values_decrypt_each_on_its_own(inline_vault, vault, monkeypatch):
    monkeypatch.chdir(vault[0].parent)
    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", vault[0].name)
    nodes = nodes_of(inline_vault)
    assert [node.bmc.password for node in nodes.values()] == ["hunter2 'é", "0123", None]
    assert "bmc_password is a vault value" in nodes["c"].bmc.problem
    assert "hunter2" not in repr(nodes)


@pytest.mark.slow
def test_without_the_password_only_the_bmc_is_blind(inline_vault):
    bmc = nodes_of(inline_vault)["b"].bmc
    assert bmc.password is None
    assert bmc.problem == "vault_bmc is a vault value that did not decrypt; check ANSIBLE_VAULT_PASSWORD_FILE"


@pytest.mark.slow
def test_a_whole_encrypted_file_opens_or_is_named(write, vault, monkeypatch, refusal):
    write("group_vars/all/vault.yml", vault[1]["bmc_password: hunter3\n"])
    path = write("hosts.ini", "a bmc_host=bmc.example")
    assert refusal(read_inventory, path).startswith("group_vars/all/vault.yml: the vault did not open")
    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", str(vault[0]))
    assert nodes_of(path)["a"].bmc.password == "hunter3"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "start", "words"),
    [
        ("hosts.ini", "[gpu]\ndgx[01-03] bmc_password=hunter2", "hosts.ini:2", "dgx[01:16]"),
        ("hosts.ini", "[gpu]\na bmc_password=my hunter2", "hosts.ini:2", "key=value"),
        ("hosts.ini", "[gpu]\na bmc_password='hunter2", "hosts.ini:2", "host definition"),
        ("hosts.ini", "[gpu]\na\nbmc_password=hunter2", "hosts.ini", "[all:vars]"),
        ("hosts.yml", "all:\n  vars:\n    bmc_password: hunter2: x\n  hosts: {a: }", "hosts.yml:3", "does not parse"),
        ("hosts.ini", "-oProxyCommand=x", "hosts.ini", "no - in front"),
        ("hosts.ini", "[gpu]\ndgx[1:99999999]", "hosts.ini:2", "limit of 65,536"),
        ("hosts.yml", "all: {hosts: {'r[1:99]n[:99][a:z]': }}", "hosts.yml:1", "limit of 65,536"),
    ],
    ids=["dash range", "space", "open quote", "lone variable", "yaml", "option", "huge range", "huge product"],
)
def test_a_bad_inventory_is_refused_without_showing_a_secret(write, refusal, name, content, start, words):
    message = refusal(read_inventory, write(name, content))
    assert message.startswith(start)
    assert words in message
    assert "hunter2" not in message


@pytest.mark.slow
def test_a_broken_variables_file_is_found(write, refusal):
    write("group_vars/all.yml", "a: 1\nbmc_password: hunter2: x")
    message = refusal(read_inventory, write("hosts.ini", "a"))
    assert message.startswith("group_vars/all.yml:2: ")
    assert "hunter2" not in message


def test_aliases_are_bounded_before_ansible_expands_them(write, refusal):
    write("group_vars/all.yml", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(17)))
    assert refusal(read_inventory, write("hosts.ini", "a")).startswith("group_vars/all.yml: its aliases expand past")


def test_a_missing_inventory_is_named(tmp_path, refusal):
    assert "hosts.ini does not exist" in refusal(read_inventory, tmp_path / "hosts.ini")


@pytest.mark.slow
def test_a_failing_script_is_quoted(write, refusal):
    assert "the CMDB is down" in refusal(read_inventory, script(write, "echo the CMDB is down >&2; exit 1"))


@pytest.mark.slow
def test_an_interrupt_ends_the_script_too(write, monkeypatch, tmp_path):
    pid_file = tmp_path / "pid"

    def interrupted(process, timeout):
        wait_until(lambda: pid_file.exists() and pid_file.read_text(), "the script runs")
        raise KeyboardInterrupt

    def ended():
        try:
            return ") Z " in Path(f"/proc/{int(pid_file.read_text())}/stat").read_text()
        except OSError:
            return True

    monkeypatch.setattr(subprocess.Popen, "communicate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        read_inventory(script(write, f"echo $$ >{pid_file}; exec sleep 100"))
    assert wait_until(ended, "the script has ended")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_named_as_the_cause(write, encoding):
    with pytest.raises(ConfigError, match=r"hosts\.ini: this file is in UTF-16.*save it as UTF-8"):
        read_inventory(write("hosts.ini", "[dgx]\ndgx01\n".encode(encoding)))


@pytest.mark.slow
def test_utf_16_in_group_vars_is_named_too(write):
    write("group_vars/dgx.yml", "ansible_user: ops\n".encode("utf-16"))
    with pytest.raises(ConfigError, match=r"dgx\.yml: this file is in UTF-16"):
        read_inventory(write("hosts.ini", "[dgx]\ndgx01\n"))
