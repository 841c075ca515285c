"""Finding and starting other programs on the controller, under cron's bare environment too."""

import os
import shutil
import sysconfig

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


def search_path() -> str:
    return os.pathsep.join(filter(None, (*os.environ.get("PATH", "").split(os.pathsep), *_SYSTEM_FOLDERS)))


def find_program(name: str) -> str | None:
    return shutil.which(name, path=search_path())


def ansible_environment() -> dict[str, str]:
    """With the Ansible that was installed beside rackvet first on PATH. Ansible needs a UTF-8 locale to start."""
    return {
        **os.environ,
        "PATH": os.pathsep.join((sysconfig.get_path("scripts"), search_path())),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_FORCE_COLOR": "0",
        "ANSIBLE_DEPRECATION_WARNINGS": "0",
        "ANSIBLE_ASK_VAULT_PASS": "0",
        "ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS": "ignore",
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",  # or a broken inventory is an empty one, with exit 0
    }
