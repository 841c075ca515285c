"""The IMEX daemon of one tray."""

import re
from typing import Literal

from rackvet.api import (
    Action,
    Blind,
    Duration,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    Result,
    check,
    fail,
    ok,
    on_node,
    skip,
)
from rackvet_checks.common.racks import Tray, tray_of
from rackvet_checks.nvlink.booting import BOOT_GRACE, has_just_booted
from rackvet_checks.nvlink.imex_fleet import JOBS_FAIL, Daemon, judge_domains, no_channel
from rackvet_checks.nvlink.imex_probes import IMEX, IMEX_CTL, Imex
from rackvet_checks.nvlink.status import why_no_rack
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES
from rackvet_checks.sources.versions import version_key

Mode = Literal["auto", "always", "channels-per-job", "per-job"]
_SHOW = on_node("systemctl status nvidia-imex; nvidia-imex --version; cat /etc/nvidia-imex/nodes_config.cfg")


@check("nvlink.imex", probes=[IMEX_CTL, IMEX, NVIDIA_SMI, PCI_DEVICES], fleet=judge_domains)
def imex(node: NodeView, *, imex_mode: Mode = "auto", boot_grace: Duration = BOOT_GRACE) -> Outcomes:
    """IMEX, which lets the GPUs of an NVL72 rack share memory across trays, works between all of them.

    A tray fails if IMEX is absent [not-installed], is not the driver's version [version-mismatch], does not run
    [not-running], is missing from its own peer list [not-listed], has another list than its peers [peers-differ], has
    no channel [no-channel], is out of reach for most of them [cut-off], or is refused for its version [versions-differ]
    or another reason [refused]. Where no one tray is to blame, the finding is about the rack: refusals, unequal lists
    and a domain that is down [domain-down] fail, and an absent member [member-down] or connection [disconnected] warns.
    So does trouble within `boot_grace` of a boot [just-booted].

    `imex_mode` is `always`; `channels-per-job` if the scheduler makes the channels; `per-job` if it starts the daemon
    too, when only the version and refusals count; or `auto`, which is `per-job` unless the service starts at boot.
    """
    if node.now is None and not node.has(IMEX) and (saved := node.read(IMEX_CTL)):  # a file given to `inspect`
        yield Fact(Daemon(Tray(None, None, None, None), saved.local, domain=saved))
        yield ok("every IMEX member is ready and connected", observed=len(saved.states))
        return
    if not (tray := tray_of(node)):
        yield skip(why_no_rack(node))
        return
    setup = node.read(IMEX)
    per_job = imex_mode == "per-job" or (imex_mode == "auto" and not (setup and setup.starts_at_boot))
    if not setup:
        yield skip("IMEX is not installed on the host") if per_job else _not_installed()
        return
    yield Measure(None, {"imex": setup.version})
    driver, domain = node.read(NVIDIA_SMI).driver, node.get(IMEX_CTL) if setup.running else None
    address = (domain and domain.local) or _own_entry(node, setup)
    problem = _wrong_version(setup, driver) or (None if per_job else _not_serving(setup, address))
    if problem:
        yield setup.allow_for_start(node, boot_grace, problem)
    elif imex_mode == "always" and not setup.channels:
        yield no_channel()
    needs_channel, is_new = imex_mode == "auto" and not per_job, has_just_booted(node, boot_grace)
    yield Fact(Daemon(tray, address, setup, domain, per_job, needs_channel, bool(problem), is_new))
    if not problem:
        yield _what_was_shown(node, setup, driver, per_job=per_job)


def _own_entry(node: NodeView, setup: Imex) -> str | None:
    """Peers are listed by address or by name."""
    name = node.name.lower()
    own = (p for p in setup.peers or () if p in setup.addresses or name in (p, p.partition(".")[0]))
    return next(own, None)


def _problem(code: str, summary: str, cure: str, action: Action = Action.FIX_CONFIG) -> Result:
    return fail(summary, code=code, action=action, advice=f"{JOBS_FAIL} {cure}", command=_SHOW, explains=("dcgm.diag",))


def _not_installed() -> Result:
    cure = "Install nvidia-imex in the driver's version, or set imex_mode=per-job if it runs in a container."
    return _problem("not-installed", "IMEX is not installed", cure)


def _wrong_version(setup: Imex, driver: str | None) -> Result | None:
    if not (setup.version and driver) or version_key(setup.version) == version_key(driver):
        return None
    cure = "IMEX starts only with its own version of the driver. Install the matching package, and restart it."
    return _problem("version-mismatch", f"IMEX is {setup.version}, but the driver is {driver}", cure)


def _not_serving(setup: Imex, address: str | None) -> Result | None:
    # A name may be any alias of this node, so only a list of plain addresses can show that it is missing.
    by_address = setup.addresses and all(re.fullmatch(r"[0-9.]+", peer) for peer in setup.peers or ())
    if setup.peers == () or (setup.peers and by_address and not address):
        cure = "Put the same list, with every tray in it, in nodes_config.cfg on all trays, and restart nvidia-imex."
        return _problem("not-listed", "the tray is not in its own list of IMEX peers", cure)
    if setup.state and not setup.running:
        cure = "Read /var/log/nvidia-imex.log, then restart nvidia-imex. If each job starts it, set imex_mode=per-job."
        return _problem("not-running", "IMEX is not running", cure, Action.RESTART_SERVICE)
    return None


def _what_was_shown(node: NodeView, setup: Imex, driver: str | None, *, per_job: bool) -> Result:
    if not (setup.version and driver):
        raise Blind(
            "the version of IMEX or of the driver could not be read", "Run `nvidia-imex --version` on the node."
        )
    if per_job:
        return ok("IMEX matches the driver, and is left for each job to start", observed=setup.version)
    if not setup.running:
        raise Blind("systemctl did not answer, and no IMEX process is visible", "Run systemctl on the node.")
    if setup.peers is None:
        raise Blind("the list of IMEX peers could not be read", "Let this login read /etc/nvidia-imex.")
    if node.read(IMEX_CTL) is None:
        return ok("IMEX runs and matches the driver; with its command service off, its connections are not seen")
    return ok("IMEX runs, matches the driver, and answers", observed=f"{len(setup.peers)} members")
