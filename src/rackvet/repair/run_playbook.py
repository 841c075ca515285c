"""Running one playbook on one node."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rackvet.collect.ansible import GROUP, Ansible, Event
from rackvet.collect.workers import in_background
from rackvet.config.programs import INVENTORY_SECONDS, ansible_environment
from rackvet.model.duration import format_duration
from rackvet.model.errors import ConfigError
from rackvet.model.node import Bmc, Node
from rackvet.repair.journal_writer import Stopped

DEADLINE_SECONDS = 3600
_ONLY_LOOKS = {"gather_facts", "setup", "debug", "set_fact", "assert", "include_vars", "include_tasks", "include_role"}


@dataclass(frozen=True)
class SitePlay:
    """For a playbook that is rolled out, and is no remedy. On a node that is up to date it may have nothing to do."""

    extra: Mapping[str, str]
    interrupted: threading.Event  # Ctrl-C reaches only the main thread


def hosts_of(ansible: Ansible, playbook: Path, nodes: Collection[str], extra: Mapping[str, str]) -> set[str]:
    """The nodes that a play is for. Ansible reads the whole playbook for it, and connects to nothing."""
    with tempfile.TemporaryDirectory(prefix="rackvet-") as folder:
        Path(folder, "hosts.json").write_text(json.dumps({GROUP: {"hosts": dict.fromkeys(nodes)}}))
        Path(folder, "extra.json").write_text(json.dumps(dict(extra)))
        sources = [f"--inventory={path}" for path in (ansible.inventory, f"{folder}/hosts.json") if path]
        try:
            done = subprocess.run(
                ["ansible-playbook", "--list-hosts", f"--extra-vars=@{folder}/extra.json", *sources, str(playbook)],
                input="",
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=folder,
                env=ansible_environment(),
                timeout=INVENTORY_SECONDS,
                start_new_session=True,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ConfigError(f"ansible-playbook could not read {playbook}: {error}") from None
    if done.returncode:
        said = done.stderr[max(0, done.stderr.find("[ERROR]")) :].strip()[:1000]
        raise ConfigError(f"Ansible cannot run {playbook}: {said}")
    return {line.strip() for line in done.stdout.splitlines()}.intersection(nodes)


def run_playbook(
    ansible: Ansible,
    playbook: Path,
    node: Node,
    variables: Mapping[str, Any],
    bmc: Bmc | None,
    on_task: Callable[[str], None],
    site: SitePlay | None = None,
) -> None:
    """Raises Stopped unless it did something on the node, and all of that went well."""
    account = _Account(node.name, on_task, must_act=not site)
    interrupted = threading.Event()
    deadline = time.monotonic() + DEADLINE_SECONDS

    def should_stop() -> bool:
        return interrupted.is_set() or bool(site and site.interrupted.is_set()) or time.monotonic() > deadline

    with _bmc_login(bmc) as login:
        # Without pipelining a task is first written to the login's home, which may be the mount that is to be mended.
        given = {**variables, **login, "rackvet_sysroot": node.sysroot, "ansible_pipelining": True}
        extra = site.extra if site else None
        running = in_background(
            lambda: ansible.run_playbook(str(playbook), {node: given}, account.note, should_stop, extra=extra)
        )
        try:
            error = running.result()
        finally:
            interrupted.set()
            wait([running], 10)

    if time.monotonic() > deadline:
        error = f"it took over {format_duration(DEADLINE_SECONDS)}"
    if problem := account.problem(error):
        raise Stopped(f"the playbook {playbook.stem} failed: {problem}")


class _Account:
    def __init__(self, host: str, on_task: Callable[[str], None], *, must_act: bool) -> None:
        self._host = host
        self._on_task = on_task
        self._stats: Event | None = None
        self._last_failure = ""
        self._has_acted = not must_act

    def note(self, kind: str, event: Event) -> None:
        if kind == "playbook_on_task_start":
            self._on_task(event["task"])
        elif kind == "runner_on_ok":
            self._has_acted |= event.get("task_action", "").rpartition(".")[2] not in _ONLY_LOOKS
        elif kind == "playbook_on_stats":
            self._stats = event
        elif kind in ("runner_on_failed", "runner_on_unreachable") and not event.get("ignore_errors"):
            result = event.get("res") or {}
            result = next((item for item in result.get("results", ()) if item.get("failed")), result)
            said = result.get("stderr") or result.get("stdout") or result.get("msg") or ""
            self._last_failure = f"{event['task']}: {' '.join(str(said).split())[:300]}"

    def problem(self, error: str) -> str | None:
        """By Ansible's own totals, which leave out what was rescued or ignored."""
        if self._stats is None:
            return error or "it was stopped before its end"
        if self._stats["failures"].get(self._host) or self._stats["dark"].get(self._host):
            return self._last_failure or error or "a task failed"
        return None if self._has_acted else "it ran no task that acts on this node; check its `hosts:` and `when:`"


@contextmanager
def _bmc_login(bmc: Bmc | None) -> Iterator[dict[str, Any]]:
    """The password is in a private file that has no name, so that not even a kill leaves it behind."""
    if not (bmc and bmc.user and bmc.password):
        yield {}
        return
    with tempfile.TemporaryFile("w", encoding="utf-8") as file:
        file.write(bmc.password)
        file.flush()
        login = {**asdict(bmc), "password_file": f"/proc/{os.getpid()}/fd/{file.fileno()}"}
        del login["password"]
        yield {"rackvet_bmc": login}
