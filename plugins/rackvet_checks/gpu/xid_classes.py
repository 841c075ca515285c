"""What each of the GPU driver's errors means, and what to do about it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml

from rackvet.api import Action
from rackvet_checks.sources.kernel_log import Event
from rackvet_checks.sources.kernel_patterns import Kind

XidClass = Literal["ignore", "application", "watch", "reset", "reboot", "inspect", "replace"]
# The code of each class's results, from the least to the most serious.
CODES = {
    "ignore": "ignored",
    "application": "application",
    "watch": "watch",
    "restart-imex": "imex-domain",
    "start": "init-failed",  # below the Xids, which say why
    "reset": "needs-reset",
    "reboot": "needs-reboot",
    "inspect": "needs-inspection",
    "replace": "needs-replacement",
}
RANK = {name: rank for rank, name in enumerate(CODES)}

GPU_KINDS = (Kind.XID, Kind.OFF_THE_BUS, Kind.GPU_FAULT)
TORN_DOWN, OFF_THE_BUS, RECOVERY_ACTION = 45, 79, 154
NVLINK = (74, *range(144, 151), 155)
HARMLESS_LINK_DOWN = (38, 40)  # reasons of Xid 149, in bits 25:20 of its first word
PEER_LINK_DOWN = (21, *range(32, 38))  # the reasons that accuse the device at the other end

VENDOR = "send the vendor the output of `sudo nvidia-bug-report.sh`"
IMEX_ADVICE = "NVLink between nodes needs IMEX. Check `systemctl status nvidia-imex`, and that it lists this node."
PEER_ADVICE = (
    "The GPU is a victim, so do not replace it. Look at the NVSwitch at the other end: Fabric Manager's log, or in a "
    "rack `nv show system health` on the switch trays. Then reset the GPU, or reboot; the finding stays until the next "
    "boot."
)
REMEDIES = {
    "application": (
        Action.CHECK_APPLICATION,
        "A job caused this or was stopped by it, and the node is fit. Suspect the GPU only if different jobs hit the "
        "same one.",
    ),
    "watch": (
        Action.WATCH,
        f"Look it up in NVIDIA's Xid catalog; if it keeps coming, {VENDOR}. The `classes` parameter sets how it is "
        "treated.",
    ),
    "restart-imex": (Action.RESTART_SERVICE, IMEX_ADVICE),
    "reset": (
        Action.RESET_GPU,
        "Drain the node, then reset the GPU with `sudo nvidia-smi -r -i BUS_ID`, or reboot. The finding stays until "
        f"the next boot. If the error comes back after that, {VENDOR}.",
    ),
    "reboot": (
        Action.REBOOT,
        "Drain the node, run `sudo nvidia-bug-report.sh`, and then reboot. If the GPU is still missing, power-cycle "
        "the node. If it happens again, call the vendor.",
    ),
    "start": (
        Action.REBOOT,
        f"Drain the node and power-cycle it. If the GPU still does not start, {VENDOR}.",
    ),
    "inspect": (Action.INSPECT_HARDWARE, "Drain the node, and have the GPU's power and seating checked."),
    "replace": (
        Action.REPLACE_HARDWARE,
        f"Drain the node, confirm with `nvidia-smi -q -d ROW_REMAPPER,ECC`, and {VENDOR} to have the GPU replaced.",
    ),
}


@dataclass(frozen=True)
class Xid:
    code: int | None  # None for trouble that the driver logs without one
    meaning: str
    category: str
    event: Event
    accuses_peer: bool = False

    @property
    def link(self) -> int | None:
        """The NVLink that an Xid 144 to 150 names."""
        found = re.search(r"Link (\d+)", self.event.detail)
        return int(found[1]) if found else None

    @property
    def weight(self) -> tuple[int, ...]:
        """Of a GPU's errors the heaviest leads: the most serious, and then the one that says most of the cause."""
        tells_why = bool(self.code), self.code != RECOVERY_ACTION, not self.accuses_peer, self.code == OFF_THE_BUS
        return RANK[self.category], *tells_why

    @property
    def remedy(self) -> tuple[Action, str]:
        return (Action.RESET_GPU, PEER_ADVICE) if self.accuses_peer else REMEDIES[self.category]

    @property
    def serious(self) -> bool:
        return RANK[self.category] > RANK["watch"]

    @property
    def title(self) -> str:
        return self.meaning if self.code is None else f"Xid {self.code}: {self.meaning}"

    @property
    def result_code(self) -> str:
        if self.accuses_peer:
            return "peer-fault"
        return "off-the-bus" if self.code == OFF_THE_BUS and self.serious else CODES[self.category]

    @property
    def is_hearsay(self) -> bool:
        """Known only from an Xid 45 that names it."""
        return self.event.code == str(TORN_DOWN) and self.code != TORN_DOWN


@cache
def table() -> Any:
    return yaml.safe_load(Path(__file__).with_name("xids.yml").read_bytes())


@cache
def _catalog(section: str) -> dict[int | str, tuple[str, str]]:
    groups = ((name, *group) for name, meanings in table()[section].items() for group in meanings.items())
    return {entry: (name, meaning) for name, meaning, entries in groups for entry in entries}


def classify(event: Event, classes: Mapping[int, str]) -> Xid:
    if event.kind is Kind.GPU_FAULT:
        category, meaning = _catalog("messages")[event.detail]
        return Xid(None, meaning, category, event)
    code, detail = int(event.code or OFF_THE_BUS), event.detail
    if code == TORN_DOWN and detail:
        code, detail = int(detail), ""
    category, meaning = _catalog("xid").get(code, ("watch", "a code that rackvet does not know"))
    if code == RECOVERY_ACTION and detail:
        category, meaning = table()["recovery_actions"].get(detail, category), f"{meaning}: {detail}"
    elif detail:
        reason = int(detail.rpartition("(")[2], 16) >> 20 & 0x3F
        if detail.startswith("Nonfatal") or (code == 149 and reason in HARMLESS_LINK_DOWN):
            category = "ignore"
        elif code == 149 and "NETIR_LINK_EVT" in event.message and reason in PEER_LINK_DOWN:
            # A site that sends GPUs with an Xid 149 to a technician does not mean this one.
            category = min(classes.get(code, category), category, key=RANK.__getitem__)
            return Xid(code, "the other end of an NVLink failed", category, event, category == "reset")
    return Xid(code, meaning, classes.get(code, category), event)


def gpu_errors(events: Iterable[Event], classes: Mapping[int, str]) -> list[Xid]:
    """The GPU driver's errors among these events, less the lines that only repeat another's news."""
    found = [classify(e, classes) for e in events if e.kind in GPU_KINDS and (e.code or e.kind is not Kind.XID)]
    first_hand = {(xid.event.device, xid.code) for xid in found if not xid.is_hearsay}
    found = [xid for xid in found if not (xid.is_hearsay and (xid.event.device, xid.code) in first_hand)]
    placed = [xid for xid in found if xid.event.device]
    return [xid for xid in found if xid.event.device or xid.code or not any(_accounts_for(x, xid) for x in placed)]


def _accounts_for(placed: Xid, vague: Xid) -> bool:
    """A sick GPU complains at each call, in lines with no address. Xid 154 also tells when a reset is no longer due."""
    if placed.event.detail == "failed with error":  # of a probe, and only the vague line says why
        return vague.meaning == placed.meaning
    if placed.category == "start":  # which may be over
        return vague.category == "start"
    return placed.serious or (placed.code == RECOVERY_ACTION and vague.category == "reset")
