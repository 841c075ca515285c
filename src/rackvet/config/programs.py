"""Finding and starting other programs on the controller, under cron's bare environment too."""

import os
import shutil
import signal
import subprocess
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rackvet.model.errors import ConfigError

INVENTORY_SECONDS = 120  # a dynamic inventory may be slow, but not for ever
_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")


def search_path() -> str:
    return os.pathsep.join(filter(None, (*os.environ.get("PATH", "").split(os.pathsep), *_SYSTEM_FOLDERS)))


def find_program(name: str) -> str | None:
    return shutil.which(name, path=search_path())


def ansible_environment() -> dict[str, str]:
    """With the Ansible that was installed beside rackvet first on PATH. Ansible needs a UTF-8 locale to start."""
    files = {name: os.environ.get(name, "") for name in ("ANSIBLE_CONFIG", "ANSIBLE_VAULT_PASSWORD_FILE")}
    return {
        # Before 2.19, Ansible also passes over a folder's .ini files, whose nodes would quietly go unchecked.
        "ANSIBLE_INVENTORY_IGNORE": ".pyc,.pyo,.swp,.bak,~,.rpm,.md,.txt,.rst,.orig,.cfg,.retry",
        **os.environ,
        **{name: str(user_path(path).absolute()) for name, path in files.items() if path},  # it runs elsewhere
        "PATH": os.pathsep.join((sysconfig.get_path("scripts"), search_path())),
        "LC_ALL": "C.UTF-8",
        "ANSIBLE_NOCOLOR": "1",
        "ANSIBLE_FORCE_COLOR": "0",
        "ANSIBLE_DEPRECATION_WARNINGS": "0",
        "ANSIBLE_ASK_VAULT_PASS": "0",
        "ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS": "ignore",
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "1",  # or a broken inventory is an empty one, with exit 0
    }


def user_path(written: str) -> Path:
    return Path(os.path.expanduser(written))  # noqa: PTH111 - Path's own raises for an unknown user


def list_inventory(sources: Sequence[Path], **environment: str) -> "subprocess.CompletedProcess[str]":
    """Away from the working directory, whose ansible.cfg could load code, and with no terminal to prompt on."""
    arguments = ["ansible-inventory", "--list", *(f"--inventory={source}" for source in sources)]
    only_the_listing = {"ANSIBLE_INVENTORY_EXPORT": "0", "ANSIBLE_VERBOSITY": "0", "ANSIBLE_DEBUG": "0"}
    try:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            cwd="/",
            env={**ansible_environment(), **only_the_listing, **environment},
            start_new_session=True,
        )
    except OSError as error:
        raise ConfigError(f"ansible-inventory could not be started: {error.strerror}") from None
    with process:
        try:
            stdout, stderr = process.communicate(timeout=INVENTORY_SECONDS)
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{sources[0]}: ansible-inventory did not finish in {INVENTORY_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with the inventory's script
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
