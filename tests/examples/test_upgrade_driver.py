"""The driver example through real Ansible, apt and dpkg, on empty packages in a root folder of the test's own."""

import subprocess

import pytest
import yaml

from rackvet.collect.ansible import Ansible
from rackvet.collect.ssh_config import SshConfig
from rackvet.model.node import Node
from rackvet.repair.journal_writer import Stopped
from rackvet.repair.run_playbook import run_playbook
from tests.support.required import CHECKOUT, program

pytestmark = pytest.mark.slow

OLD, NEW = "570.124.06", "590.48.01"
OLD_SET = ["libnvidia-nscq-570", "nvidia-driver-570-open", "nvidia-fabricmanager-570", "nvidia-imex-570"]
NEW_SET = ["libnvidia-nscq", "nvidia-driver-open", "nvidia-fabricmanager", "nvidia-imex"]


class Apt:
    def __init__(self, root, packages):
        """`packages` has each name's version and further control lines."""
        for tool in ("apt-get", "dpkg-deb", "dpkg-scanpackages"):
            program(tool)
        self.root = root
        for folder in ("repo", "etc/apt", "var/lib/dpkg/updates", "var/cache/apt", "var/lib/apt", "var/log/apt"):
            (root / folder).mkdir(parents=True)
        (root / "var/lib/dpkg/status").touch()
        (root / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{root}/repo ./\n")
        options = f'"--root={root}"; "--force-not-root"; "--force-bad-path"; "--log={root}/log";'
        (root / "apt.conf").write_text(f'Dir "{root}"; Dpkg::Options {{ {options} }};\n')
        self.environment = {
            "PATH": "/usr/bin:/bin",
            "APT_CONFIG": f"{root}/apt.conf",
            "DPKG_ADMINDIR": f"{root}/var/lib/dpkg",
        }
        for name, (version, more) in packages.items():
            (folder := root / "built" / name / "DEBIAN").mkdir(parents=True, mode=0o755)
            control = f"Package: {name}\nVersion: {version}-1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
            (folder / "control").write_text(f"{control}{more}\n")
            self.run("dpkg-deb", "-Znone", "--build", folder.parent, ".")
        (root / "repo/Packages").write_text(self.run("dpkg-scanpackages", "."))
        self.run("apt-get", "update")

    def run(self, *command):
        done = subprocess.run(command, env=self.environment, cwd=self.root / "repo", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def installed(self):
        return self.run("dpkg-query", "--show", "--showformat=${Package}\n").split()

    def upgrade(self, driver):
        (play,) = yaml.safe_load((CHECKOUT / "examples/maintenance/upgrade-driver.yml").read_text())
        play |= {"become": False, "environment": self.environment}
        (path := self.root / "upgrade.yml").write_text(yaml.safe_dump([play], sort_keys=False))
        run_playbook(Ansible(None, SshConfig(None)), path, Node("here", local=True), {"driver": driver}, None, print)


def with_the_old_driver(root, new_set, *others):
    old = dict.fromkeys([*OLD_SET, "nvidia-utils-570"], (OLD, ""))
    new = {name: (NEW, f"Conflicts: {', '.join(old)}") for name in new_set}
    apt = Apt(root, old | new | dict.fromkeys(others, ("1.0", "Depends: nvidia-utils-570")))
    apt.run("apt-get", "install", "--yes", *old, *others)
    return apt


def test_it_goes_to_a_branch_whose_packages_have_other_names_and_back(tmp_path):
    apt = with_the_old_driver(tmp_path, NEW_SET)
    apt.upgrade(NEW)
    assert apt.installed() == NEW_SET
    apt.upgrade(OLD)
    assert apt.installed() == OLD_SET


@pytest.mark.parametrize(
    ("new_set", "others", "cause"),
    [(NEW_SET[:-1], [], f"no {NEW} of nvidia-imex-570"), (NEW_SET, ["monitor"], "would also remove monitor")],
)
def test_it_changes_nothing_if_a_package_is_lacking_or_another_would_go(tmp_path, new_set, others, cause):
    apt = with_the_old_driver(tmp_path, new_set, *others)
    before = apt.installed()
    with pytest.raises(Stopped, match=cause):
        apt.upgrade(NEW)
    assert apt.installed() == before
