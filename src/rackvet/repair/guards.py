"""What rackvet refuses to act on. Whose a drain is, is in drain_ownership.py."""

import socket
import time
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from rackvet.collect.ssh_config import SshConfig, SshConfigError
from rackvet.config.settings import RepairLimits
from rackvet.model.duration import format_duration
from rackvet.model.errors import ConfigError
from rackvet.model.node import Node
from rackvet.model.nodeset import fold
from rackvet.model.run import Run
from rackvet.repair.journal_writer import Stopped

OWN_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_CLOCKS_DIFFER_SECONDS = 60  # head nodes may share a state folder


def require_fresh(run: Run, limits: RepairLimits) -> None:
    again = f"run the {run.runbook} runbook again, and act on that run"
    age = time.time() - run.started.timestamp() - run.duration  # from its end, or a burn-in would always be stale
    if run.kind != "run":
        raise ConfigError(f"run {run.id} comes from a {run.kind}, and did not look at the nodes from here; {again}")
    if run.interrupted:
        raise ConfigError(f"run {run.id} was interrupted, and may have missed a common cause; {again}")
    if age < -_CLOCKS_DIFFER_SECONDS:
        future = f"is dated {format_duration(-age)} in the future, so there is no telling how old it is"
        raise ConfigError(f"run {run.id} {future}; check this machine's clock, {again}")
    if age > limits.max_age:
        stale = f"is stale: it is {format_duration(age)} old, and repair.max_age is {format_duration(limits.max_age)}"
        raise ConfigError(f"run {run.id} {stale}; {again}")


def cap_for(cluster_size: int, limits: RepairLimits) -> int:
    return max(1, min(limits.max_nodes, int(cluster_size * limits.max_percent / 100)))


def over_cap(wanted: Set[str], held: Set[str], cap: int) -> str | None:
    """Work on nodes that are already held takes nothing more out of service, so no cap stops it."""
    new = wanted - held
    if not new or len(new | held) <= cap:
        return None
    already = f", with {fold(held)} that rackvet already holds," if held else ""
    return (
        f"Nothing was done: {fold(new)}{already} would make {len(new | held)} out of service, over the cap of {cap}. "
        f"Look for a common cause, choose fewer with -w, or give --max-nodes {len(new | held)}."
    )


def is_controller(node: Node, boot_id: str | None, ssh: SshConfig) -> bool:
    """The boot id knows this machine under any name. A node that does not answer has only its name and address."""
    with suppress(OSError):
        if boot_id == OWN_BOOT_ID.read_text().strip():
            return True
    if node.local or node.name.partition(".")[0].lower() == socket.gethostname().partition(".")[0].lower():
        return True
    try:
        login = ssh.resolve(node)
    except SshConfigError as error:
        raise Stopped(f"its SSH configuration could not be read: {error}") from None
    is_direct = login.get("port") == "22" and not login.is_proxied  # another port may be a tunnel
    return not boot_id and is_direct and _is_own_address(login.get("hostname"))


def _is_own_address(host: str) -> bool:
    with suppress(OSError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return False
