from contextlib import ExitStack

import pytest

from rackvet.collect import collector
from tests.support.collecting import Sleeper
from tests.support.sshd import Sshd


@pytest.fixture(scope="module", autouse=True)
def controller(tmp_path_factory):
    """Nothing of the user's own agent, settings, history or Ansible is used."""
    folder = tmp_path_factory.mktemp("controller")
    (folder / "config.yml").touch()
    (folder / "ansible.cfg").write_text("[defaults]\nhost_key_checking = False\n")  # rackvet has to overrule this
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SSH_AUTH_SOCK", raising=False)
        patch.setenv("RACKVET_CONFIG", str(folder / "config.yml"))
        patch.setenv("RACKVET_STATE_DIR", str(folder / "state"))
        patch.setenv("CLUSTERSHELL_CFGDIR", str(folder))
        patch.setenv("CLUSTERSHELL_GW_PYTHON_EXECUTABLE", "python3")
        patch.setenv("ANSIBLE_CONFIG", str(folder / "ansible.cfg"))
        patch.setenv("ANSIBLE_HOME", str(folder / "ansible"))
        patch.setenv("ANSIBLE_REMOTE_TMP", str(folder / "remote"))
        yield


@pytest.fixture
def make_lab(tmp_path):
    with ExitStack() as stack:
        yield lambda *names, **options: stack.enter_context(Sshd(tmp_path / names[0], names, **options))


@pytest.fixture
def lab(make_lab):
    return make_lab("n1", "n2", "n3", down=["dead"])


@pytest.fixture
def make_sleeper():
    made = []
    yield lambda: made.append(Sleeper()) or made[-1]
    for sleeper in made:
        sleeper.kill()


@pytest.fixture
def sleeper(make_sleeper):
    return make_sleeper()


@pytest.fixture
def one_retry(monkeypatch):
    monkeypatch.setattr(collector, "_THROTTLE_PAUSES", (0,))
