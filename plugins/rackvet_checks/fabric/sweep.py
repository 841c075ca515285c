"""ibnetdiscover: every switch, adapter and cable of one subnet."""

import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from rackvet.api import Blind, Evidence, Form, Probe
from rackvet_checks.common.blind import last_words
from rackvet_checks.infiniband.subnet_manager import DEVICES

T = TypeVar("T")

WANTED = "It has to be the whole output of: ibnetdiscover"
_LANE_GBPS = {"SDR": 2.5, "DDR": 5, "QDR": 10, "FDR10": 10.3, "FDR": 14, "EDR": 25, "HDR": 50, "NDR": 100, "XDR": 200}
_SILENCE = re.compile(r"timed out|bad status|recv failed|rpc failed|query failed", re.IGNORECASE)

# A description may hold quotes, so it runs to the last quote of its line.
_DEVICE = re.compile(r'(Switch|Ca|Rt)\s+(\d+)\s+"[SHR]-([0-9a-f]{16})"\s*# "(.*)"[^"]*', re.IGNORECASE)
_PORT = re.compile(
    r'\[(\d+)\](?:\[ext \d+\])?(?:\(([0-9a-f]+)\))?\s+"([SHR])-([0-9a-f]{16})"\[(\d+)\][^#]*#[^"]*"(.*)"'
    r"\s+lid \d+\s+(\d+)x(\S+)[^\"]*",
    re.IGNORECASE,
)
_ORIGIN = re.compile(r"# Initiated from node ([0-9a-f]{16})")
_LISTED_END = r"(CA|SW|RT)\s+\d+\s+(\d+)\s+0x([0-9a-f]{16})"
_LISTED = re.compile(rf"{_LISTED_END}\s+(\d+)x\s+(\S+)\s+(?:- {_LISTED_END}\s+\( '(.*?)' - '(.*)' \)|'.*')")


class End(NamedTuple):
    guid: int
    port: int


class Cable(NamedTuple):
    """An adapter's end comes first."""

    near: End
    far: End
    lanes: int
    speed: str

    @property
    def gbps(self) -> float | None:
        return self.lanes * _LANE_GBPS[self.speed] if self.speed in _LANE_GBPS else None

    @property
    def link(self) -> str:
        return f"{self.lanes}x{self.speed}"


class Device(NamedTuple):
    is_switch: bool
    description: str
    ports: int | None = None  # None where only a neighbour's line names the device
    model: str = ""


@dataclass
class Sweep:
    devices: dict[int, Device] = field(default_factory=dict)
    cables: dict[End, Cable] = field(default_factory=dict)  # by the near end
    port_guids: dict[int, int] = field(default_factory=dict)  # an adapter's GUID, by that of its port
    is_partial: bool = False  # some device did not answer, and the tool still exits 0

    def connect(self, one: End, other: End, lanes: str, speed: str) -> None:
        is_first = (self.devices[one.guid].is_switch, one) < (self.devices[other.guid].is_switch, other)
        near, far = (one, other) if is_first else (other, one)
        if near not in self.cables:  # each cable is listed from both ends
            self.cables[near] = Cable(near, far, int(lanes), speed.upper())


def met_silence(evidence: Evidence) -> bool:
    return bool(_SILENCE.search(evidence.stderr))


def parse_sweep(evidence: Evidence) -> Sweep:
    """Reads the usual output, and that of `ibnetdiscover -p`."""
    sweep = Sweep(is_partial=met_silence(evidence))
    origin, here, model, opened = None, None, "", False
    for number, line in enumerate(map(str.strip, evidence.stdout.split("\n")), 1):
        if here is not None and (port := _PORT.fullmatch(line)):
            own, port_guid, kind, guid, theirs, description, lanes, speed = port.groups()
            if (there := int(guid, 16)) not in sweep.devices:
                sweep.devices[there] = Device(kind.upper() == "S", description.strip())
            sweep.connect(End(here, int(own)), End(there, int(theirs)), lanes, speed)
            if port_guid:
                sweep.port_guids[int(port_guid, 16)] = here
        elif device := _DEVICE.fullmatch(line):
            here, opened = int(device[3], 16), False
            sweep.devices[here] = Device(device[1].lower() == "switch", device[4].strip(), int(device[2]), model)
        elif listed := _LISTED.fullmatch(line):
            _add_listed(sweep, listed)
        elif line.startswith("devid="):
            model, opened = line[6:], True
        elif found := _ORIGIN.match(line):
            origin = int(found[1], 16)
        elif line.startswith(("ibwarn", "src/")):  # stderr, in a saved file
            sweep.is_partial |= bool(_SILENCE.search(line))
        elif here is not None and re.match(r'\[\d|(Switch|Ca)\s+\d+\s+"', line):
            raise Blind(f"the sweep is cut short or damaged at line {number}", WANTED, code="not-recognised")
    if not sweep.devices:
        said = last_words(evidence, "it lists no switch and no adapter")
        raise Blind(f"ibnetdiscover gave no sweep: {said}", WANTED, code="not-recognised")
    if opened or (here is not None and any(_lacking(sweep, origin))):
        raise Blind("the sweep is cut short: it names adapters that it does not list", WANTED, code="output-cut")
    return sweep


def _lacking(sweep: Sweep, origin: int | None) -> Iterator[bool]:
    """The tool lists the switches, then the adapters, and last of all the one that it ran on."""
    adapters = {guid: device for guid, device in sweep.devices.items() if not device.is_switch}
    yield not adapters
    yield any(device.ports is None and not is_aggregation_node(device) for device in adapters.values())
    yield origin in adapters and adapters[origin or 0].ports is None


def _add_listed(sweep: Sweep, row: re.Match[str]) -> None:
    kind, port, guid, lanes, speed, their_kind, their_port, their_guid, name, their_name = row.groups()
    if their_guid:
        sweep.devices[int(guid, 16)] = Device(kind == "SW", name.strip())
        sweep.devices[int(their_guid, 16)] = Device(their_kind == "SW", their_name.strip())
        sweep.connect(End(int(guid, 16), int(port)), End(int(their_guid, 16), int(their_port)), lanes, speed)


def is_aggregation_node(device: Device) -> bool:
    """SHARP's engine inside each switch looks like an adapter."""
    return device.description.endswith("Aggregation Node")


def subnet_probe(tool: str, options: str, parse: Callable[[Evidence], T], *forms: Form) -> Probe[T]:
    """No node runs it as it is: `through` aims it at one port, for a round. This gives its sudo rules."""
    return Probe(
        tool,
        f"as_root {tool}{options}",
        parse,
        timeout=180,
        max_bytes=64 * 2**20,
        root=tuple(f"{tool}{options} -C {device} -P [12]" for device in DEVICES),
        when=lambda node: False,
        forms=forms,
    )


def through(probe: Probe[T], device: str, port: int) -> Probe[T]:
    command = f"{probe.command} -C {shlex.quote(device)} -P {port}"
    return replace(probe, command=command, variant=f"{device}-{port}", when=None)


SWEEP = subnet_probe(
    "ibnetdiscover",
    "",
    parse_sweep,
    Form(
        "ibnetdiscover",
        lines=r'# Topology file|vendid=0x|(Switch|Ca)\s+\d+ "|(CA|SW) +\d+ +\d+ 0x[0-9a-f]{16} \d+x',
        typed=r"ibnetdiscover\b",
    ),
)
