import pytest

from rackvet.config.settings import Settings, load_settings
from rackvet.config.shipped import shipped_runbooks
from rackvet.engine.plan import open_runbook


def test_the_flag_wins_then_the_environment_then_the_user_s_folder(write, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("config.yml", "rackvet.yml", "rackvet/config.yml"):
        write(name, "fanout: 9")
    assert load_settings(None).fanout == 64
    write("xdg/rackvet/config.yml", "fanout: 1")
    assert load_settings(None).fanout == 1
    monkeypatch.setenv("RACKVET_CONFIG", str(write("env.yml", "fanout: 2")))
    assert load_settings(None).fanout == 2
    assert load_settings(write("flag.yml", "fanout: 3")).fanout == 3


def test_paths_are_relative_to_the_file_and_values_are_read_as_people_write_them(write, tmp_path):
    text = "inventory: hosts.ini\ntransport: OpenSSH\nsudo: no\ntimeouts: {nvidia-smi: 1m}\nvars:\n#  a: b"
    settings = load_settings(write("site/config.yml", text))
    assert settings.inventory == tmp_path / "site/hosts.ini"
    assert (settings.transport, settings.sudo, settings.timeouts) == ("openssh", False, {"nvidia-smi": 60})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("fan_out: 3", "did you mean 'fanout'?"),
        ("fanout: 0", "greater than or equal to 1"),
        ("retention: 30", "a bare number is seconds"),
        ("retention: 6m", "m is minutes"),
        ("transport: telnet", "'openssh'"),
        ("vars: {cuda: 12.10}", '"12.10"'),
        ("profile: h100", "did you mean 'dgx-h100'?"),
        ("profiles: {dgx-h100: {gpu: 4}}", "did you mean 'gpus'?"),
        ("host_vars: {bmc_password: 0777123}", "in quotes"),
        ("host_vars: {bmc_password: *777123}", "quotes"),
        ("host_vars: {bmc_password: !777123 }", "quotes"),
    ],
)
def test_a_mistake_gets_its_line_and_shows_no_password(write, refusal, text, words):
    message = refusal(load_settings, write("config.yml", f"sudo: true\n{text}"))
    assert message.startswith("config.yml:2: ")
    assert words in message
    assert "777123" not in message


def test_the_files_of_host_vars_are_relative_to_the_file_too(write, tmp_path):
    text = "host_vars: {bmc_ca_file: ca.pem, ansible_ssh_private_key_file: '{{ inventory_dir }}/key'}"
    assert load_settings(write("site/config.yml", text)).host_vars == {
        "bmc_ca_file": str(tmp_path / "site/ca.pem"),
        "ansible_ssh_private_key_file": "{{ inventory_dir }}/key",
    }


def test_a_named_file_has_to_exist(tmp_path, refusal):
    assert "No such file" in refusal(load_settings, tmp_path / "gone.yml")


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"vars": {"min-driver": "570"}}, "did you mean 'min_driver'?"),
        ({"timeouts": {"nvidia_smi": 90}}, "did you mean 'nvidia-smi'?"),
        ({"timeouts": {"gpu.driver": 90}}, "`rackvet checks gpu.driver` names its probes"),
    ],
)
def test_a_near_miss_is_not_quietly_ignored(refusal, written, words):
    assert words in refusal(open_runbook, "audit", Settings(**written), {})


@pytest.mark.slow
def test_one_shipped_runbook_s_variables_are_no_near_miss_for_another():
    known = [open_runbook(name, Settings(), {}).document["vars"] for name in shipped_runbooks()]
    site = Settings(vars={"scratch": "/raid"})
    for name, own in zip(shipped_runbooks(), known, strict=True):
        others = {key: value for variables in known for key, value in variables.items() if key not in own}
        assert open_runbook(name, site.model_copy(update={"vars": site.vars | others}), {}).steps
