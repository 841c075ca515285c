"""nvidia-smi's report, as typed records. A value that is absent, N/A or an error message is None."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar
from xml.etree.ElementTree import Element, fromstring

from rackvet.api import Blind, Component, Evidence, Form, Probe
from rackvet_checks.sources.nvidia_operator import running_nvidia_smi
from rackvet_checks.sources.nvidia_smi_csv import CSV
from rackvet_checks.sources.nvidia_smi_text import QUERY, TABLE, text_as_xml
from rackvet_checks.sources.versions import find_version

T = TypeVar("T")

LOST = "GPU is lost"
NEEDS_RESET = "GPU requires reset"
_NO_VALUE = re.compile(rf"\[?(N/A|Not Found|Not Supported|Unknown Error|ERR!|{LOST}|{NEEDS_RESET}|Requested func|$)")
_NUMBER = re.compile(r"(-?[0-9]{1,20}(?:\.[0-9]+)?)(?:x| [A-Za-z%]+)?")
_BUS_ID = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_PROCESS_NAME = re.compile(r"<process_name>(.{0,4096}?)</process_name>(?=\s*<used_memory>)", re.DOTALL)
_STRAY_LINE = re.compile(r"\n[^\s<][^\n:]*:[^\n]*")  # such as a warning; the report indents all its own text
_UNREAD_SECTION = re.compile(
    r"\n\t\t<(driver_model|inforom_\w+|gpu_operation_mode|encoder_stats|fbc_stats|bar1_memory_usage"
    r"|cc_protected_memory_usage|gpu_memory_power_readings|module_power_readings|applications_clocks"
    r"|default_applications_clocks)>(?:\n\t\t\t.*)+\n\t\t</\1>"
)
_ABSENT = Element("absent")
_SWITCH: dict[str | None, bool] = {"Yes": True, "Enabled": True, "No": False, "Disabled": False}


@dataclass(frozen=True)
class Fabric:
    state: str | None  # Completed, In Progress, Not Started
    status: str | None  # Success, or why not
    health: str | None  # the summary: Healthy, Unhealthy, Limited Capacity
    health_details: dict[str, str]  # by element: bandwidth, route_unhealthy, incorrect_configuration...
    cluster_uuid: str | None
    clique: str | None
    # Where the GPU sits in an NVL72 rack. The chassis is the rack, and only the slot counts the switch trays too.
    chassis_serial: str | None = None
    slot: int | None = None
    tray: int | None = None


@dataclass(frozen=True)
class Memory:
    used_mib: int | None
    ecc: bool | None
    ecc_pending: bool | None  # the mode after the next reset
    corrected: int | None  # both counts start when the driver loads
    uncorrected: int | None
    sram_threshold_exceeded: bool | None
    unrepairable: bool | None
    remapped_rows: int | None  # in the GPU's life, for correctable and uncorrectable errors together
    remap_failure: bool | None
    remap_pending: bool | None
    bank_remap_pending: bool | None
    retirement_pending: bool | None  # before Ampere, pages are retired instead of rows remapped
    repair_pending: bool | None  # of a channel or TPC


@dataclass(frozen=True)
class Thermal:
    """In degrees Celsius. Up to Ampere the limits are temperatures; later GPUs give a margin, which falls with heat."""

    core: int | None
    hbm: int | None
    core_limit: int | None
    core_slowdown: int | None
    hbm_limit: int | None
    margin: int | None
    margin_limit: int | None
    margin_slowdown: int | None


@dataclass(frozen=True)
class Power:
    """In watts."""

    draw: float | None
    limit: float | None
    default_limit: float | None


@dataclass(frozen=True)
class Pcie:
    generation: int | None
    max_generation: int | None  # the most that both the GPU and its slot can do
    width: int | None
    max_width: int | None
    replays: int | None


@dataclass(frozen=True)
class MigDevice:
    multiprocessors: int | None
    memory_mib: int | None


@dataclass(frozen=True)
class Process:
    pid: int | None
    name: str  # chosen by a user
    kind: str  # C for compute, G for graphics, or a mix such as C+G
    memory_mib: int | None


@dataclass(frozen=True)
class Gpu:
    index: int
    minor: int | None  # N in /dev/nvidiaN, which need not be the index
    address: str  # as sysfs writes it: 0000:1b:00.0
    uuid: str | None
    serial: str | None  # two GPUs on one module share it
    name: str | None
    vbios: str | None
    lost: bool
    virtualization: str | None  # None as a word, Pass-Through, VGPU, Host VGPU
    c2c: bool | None  # its path to the host is NVLink-C2C
    persistence: bool | None
    compute_mode: str | None
    mig: bool | None
    mig_pending: bool | None
    mig_devices: tuple[MigDevice, ...]
    recovery_action: str | None  # "None" when there is nothing to do
    clock_reasons: frozenset[str] | None  # the active ones: gpu_idle, sw_power_cap, hw_slowdown...
    sm_clock_mhz: int | None
    max_sm_clock_mhz: int | None
    utilization: int | None  # percent
    processes: tuple[Process, ...] | None
    fabric: Fabric
    memory: Memory
    thermal: Thermal
    power: Power
    pcie: Pcie
    is_brief: bool = False  # from a table or an excerpt, where a value that is None may only have been left out
    is_numbered: bool = True  # an excerpt of `-q` does not tell a GPU's index
    shows_errors: bool = False  # the table has ERR! in place of a reading

    @property
    def label(self) -> str:
        if self.is_numbered:
            return f"GPU {self.index}"
        return f"GPU {self.address}" if self.address else f"GPU #{self.index + 1} of the excerpt"

    @property
    def is_virtual(self) -> bool:
        """A vGPU: a guest's share of a GPU whose sensors and link only the host sees."""
        return self.virtualization == "VGPU"

    @cached_property
    def component(self) -> Component:
        index = self.index if self.is_numbered else None
        return Component("gpu", self.label, id=self.uuid, serial=self.serial, address=self.address or None, index=index)

    @property
    def identity(self) -> str:
        """What a vendor asks for."""
        return f"serial {self.serial or 'unknown'}, bus id {self.address or 'unknown'}"


@dataclass(frozen=True)
class Smi:
    driver: str | None
    cuda: str | None  # the newest that the driver supports
    attached: int | None
    gpus: tuple[Gpu, ...]
    may_be_cut: bool = False  # of text that someone pasted: the node may have more GPUs

    @cached_property
    def present(self) -> tuple[Gpu, ...]:
        """The GPUs that are not lost."""
        return tuple(gpu for gpu in self.gpus if not gpu.lost)


def sysfs_address(bus_id: str) -> str:
    """00000000:9B:00.0 becomes 0000:9b:00.0."""
    found = _BUS_ID.fullmatch(bus_id.lower())
    if not found:
        raise Blind("nvidia-smi gives a bus id that is not a PCI address")
    return f"{int(found[1], 16):04x}:{found[2]}"


@lru_cache(maxsize=4096)  # a fleet's GPUs print the same few values
def _value(text: str | None) -> str | None:
    return None if text is None or _NO_VALUE.match(text.strip()) else text.strip()


@lru_cache(maxsize=4096)
def _number(value: str | None) -> float | None:
    found = _NUMBER.fullmatch(value or "")
    return float(found[1]) if found else None


@lru_cache(maxsize=4096)
def _integer(text: str | None) -> int | None:
    number = _number(_value(text))
    return None if number is None else int(number)


class _Section:
    """An element, which may be absent or have collapsed to a text such as N/A. Of several tags, the first counts."""

    __slots__ = ("element",)

    def __init__(self, element: Element | None) -> None:
        self.element = _ABSENT if element is None else element

    def __truediv__(self, tag: str) -> "_Section":
        return _Section(self.element.find(tag))

    def each(self, tag: str) -> list["_Section"]:
        return [_Section(child) for child in self.element.findall(tag)]

    def raw(self, tag: str) -> str:
        return (self.element.findtext(tag) or "").strip()

    def anywhere(self, tag: str) -> str | None:
        return next((_value(found.text) for found in self.element.iter(tag)), None)

    def text(self, *tags: str) -> str | None:
        for tag in tags:
            if value := _value(self.element.findtext(tag)):
                return value
        return None

    def values(self) -> dict[str, str]:
        return {child.tag: value for child in self.element if (value := _value(child.text))}

    def number(self, *tags: str) -> float | None:
        return _number(self.text(*tags))

    def integer(self, tag: str) -> int | None:
        return _integer(self.element.findtext(tag))

    def flag(self, tag: str) -> bool | None:
        return _SWITCH.get(_value(self.element.findtext(tag)))


def _memory(gpu: _Section) -> Memory:
    usage, mode, errors = gpu / "fb_memory_usage", gpu / "ecc_mode", gpu / "ecc_errors"
    volatile, rows = errors / "volatile", gpu / "remapped_rows"

    def since_load(kind: str, older_name: str) -> int | None:
        counts = [volatile.integer(f"dram_{kind}"), (volatile / older_name).integer("total")]
        if counts == [None, None]:
            return None
        counts += [volatile.integer(f"sram_{kind}{suffix}") for suffix in ("", "_parity", "_secded")]
        return sum(count or 0 for count in counts)

    remapped = [count for kind in ("corr", "unc") if (count := rows.integer(f"remapped_row_{kind}")) is not None]
    return Memory(
        used_mib=usage.integer("used"),
        ecc=mode.flag("current_ecc"),
        ecc_pending=mode.flag("pending_ecc"),
        corrected=since_load("correctable", "single_bit"),
        uncorrected=since_load("uncorrectable", "double_bit"),
        sram_threshold_exceeded=(errors / "aggregate").flag("sram_threshold_exceeded"),
        unrepairable=errors.flag("unrepairable_memory"),
        remapped_rows=sum(remapped) if remapped else None,
        remap_failure=rows.flag("remapped_row_failure"),
        remap_pending=rows.flag("remapped_row_pending"),
        bank_remap_pending=_SWITCH.get(gpu.anywhere("bank_remapper_pending")),  # no capture shows where it stands
        retirement_pending=_SWITCH.get((gpu / "retired_pages").text("pending_retirement", "pending_blacklist")),
        repair_pending=errors.flag("channel_repair_pending") or errors.flag("tpc_repair_pending"),
    )


def _thermal(temperature: _Section) -> Thermal:
    return Thermal(
        core=temperature.integer("gpu_temp"),
        hbm=temperature.integer("memory_temp"),
        core_limit=temperature.integer("gpu_temp_max_gpu_threshold"),
        core_slowdown=temperature.integer("gpu_temp_slow_threshold"),
        hbm_limit=temperature.integer("gpu_temp_max_mem_threshold"),
        margin=temperature.integer("gpu_temp_tlimit"),
        margin_limit=temperature.integer("gpu_temp_max_gpu_tlimit_threshold"),
        margin_slowdown=temperature.integer("gpu_temp_slow_tlimit_threshold"),
    )


def _power(gpu: _Section) -> Power:
    if not len((readings := gpu / "gpu_power_readings").element):
        readings = gpu / "power_readings"
    return Power(
        draw=readings.number("average_power_draw", "power_draw", "instant_power_draw"),
        limit=readings.number("current_power_limit", "enforced_power_limit", "power_limit"),
        default_limit=readings.number("default_power_limit"),
    )


def _pcie(pci: _Section) -> Pcie:
    link = pci / "pci_gpu_link_info"
    generation, widths = link / "pcie_gen", link / "link_widths"
    return Pcie(
        generation=generation.integer("current_link_gen"),
        max_generation=generation.integer("max_link_gen"),
        width=widths.integer("current_link_width"),
        max_width=widths.integer("max_link_width"),
        replays=pci.integer("replay_counter"),
    )


def _fabric(fabric: _Section, platform: _Section) -> Fabric:
    details = (fabric / "health").values()
    health = details.pop("summary", None)
    cluster, clique = fabric.text("clusterUuid"), fabric.text("cliqueId")
    place = platform.text("chassis_serial_number"), platform.integer("slot_number"), platform.integer("tray_index")
    return Fabric(fabric.text("state"), fabric.text("status"), health, details, cluster, clique, *place)


def _recovery_action(gpu: _Section) -> str | None:
    if action := gpu.text("gpu_recovery_action"):
        return action
    before_570 = gpu / "gpu_reset_status"
    required = before_570.flag("reset_required")
    if required or NEEDS_RESET in (gpu / "temperature").raw("gpu_temp"):
        return "Reset"
    if before_570.flag("drain_and_reset_recommended"):
        return "Drain and Reset"
    return None if required is None else "None"


def _clock_reasons(gpu: _Section) -> frozenset[str] | None:
    listed = (gpu / "clocks_event_reasons").values() or (gpu / "clocks_throttle_reasons").values()
    return _active_reasons(*listed.items())


@lru_cache(maxsize=64)
def _active_reasons(*listed: tuple[str, str]) -> frozenset[str] | None:
    states = {tag.partition("_reason_")[2]: state for tag, state in listed}
    if "hw_slowdown" not in states or not set(states.values()) <= {"Active", "Not Active"}:
        return None
    return frozenset(reason for reason, state in states.items() if state == "Active")


def _processes(gpu: _Section) -> tuple[Process, ...] | None:
    listing = gpu.element.find("processes")
    if listing is None or (listing.text or "").strip() not in ("", "None"):
        return None
    return tuple(
        Process(info.integer("pid"), info.raw("process_name"), info.raw("type"), info.integer("used_memory"))
        for info in _Section(listing).each("process_info")
    )


def _mig_device(device: _Section) -> MigDevice:
    shared = device / "device_attributes" / "shared"
    return MigDevice(shared.integer("multiprocessor_count"), (device / "fb_memory_usage").integer("total"))


def _gpu(place: int, gpu: _Section, *, in_order: bool = True) -> Gpu:
    bus_id, index = gpu.element.attrib["id"], gpu.element.get("index")
    temperature, mig = gpu / "temperature", gpu / "mig_mode"
    live_values = gpu.raw("uuid"), temperature.raw("gpu_temp"), (gpu / "fb_memory_usage").raw("used")
    return Gpu(
        index=int(index or place),
        minor=gpu.integer("minor_number"),
        address=bus_id and sysfs_address(bus_id),
        uuid=gpu.text("uuid"),
        serial=gpu.text("serial"),
        name=gpu.text("product_name"),
        vbios=gpu.text("vbios_version"),
        lost=any(LOST in value for value in live_values),
        virtualization=(gpu / "gpu_virtualization_mode").text("virtualization_mode"),
        c2c=gpu.flag("c2c_mode"),
        persistence=gpu.flag("persistence_mode"),
        compute_mode=gpu.text("compute_mode"),
        mig=mig.flag("current_mig"),
        mig_pending=mig.flag("pending_mig"),
        mig_devices=tuple(_mig_device(device) for device in (gpu / "mig_devices").each("mig_device")),
        recovery_action=_recovery_action(gpu),
        clock_reasons=_clock_reasons(gpu),
        sm_clock_mhz=(gpu / "clocks").integer("sm_clock"),
        max_sm_clock_mhz=(gpu / "max_clocks").integer("sm_clock"),
        utilization=(gpu / "utilization").integer("gpu_util"),
        processes=_processes(gpu),
        fabric=_fabric(gpu / "fabric", gpu / "platformInfo"),
        memory=_memory(gpu),
        thermal=_thermal(temperature),
        power=_power(gpu),
        pcie=_pcie(gpu / "pci"),
        is_brief="brief" in gpu.element.attrib,
        is_numbered=in_order or bool(index),
        shows_errors=bool(index) and any(value.text == "ERR!" for value in gpu.element.iter()),
    )


def _without_unread(xml: str) -> str:
    """The tables of clocks are up to three quarters of the document, and the other sections a fifth of the rest."""
    first, *others = xml.split("<supported_clocks>")
    rest = (piece[piece.rindex("</supported_clocks>") + len("</supported_clocks>") :] for piece in others)
    return _UNREAD_SECTION.sub("", "".join([first, *rest]))


def _harmless_name(found: re.Match[str]) -> str:
    """A user names a process, and that must not be able to break the document."""
    name = "".join(letter if letter.isprintable() else "?" for letter in html.unescape(found[1]))
    return f"<process_name>{html.escape(name)}</process_name>"


def smi_messages(evidence: Evidence, if_they_have: str = "") -> str:
    """All that nvidia-smi printed in its own words, on either stream, for finding its error messages."""
    if if_they_have not in evidence.stdout and if_they_have not in evidence.stderr:  # spares a healthy node the search
        return ""
    return f"{_PROCESS_NAME.sub('', evidence.stdout)}\n{evidence.stderr}"


def smi_probe(
    name: str, arguments: str, parse: Callable[[Evidence], T], *forms: Form, ping: str | None = None
) -> Probe[T]:
    """These run in turn, so that a wedged driver costs one timeout."""
    probe = Probe(name, f"nvidia-smi {arguments}", parse, timeout=30, lane="gpu-driver", ping=ping, forms=forms)
    return running_nvidia_smi(probe)


def require_success(evidence: Evidence) -> None:
    if "Failed to initialize NVML: Unknown Error" in evidence.stdout[:500] + evidence.stderr:
        advice = (
            "A container says so when it has lost its GPUs, as after `systemctl daemon-reload`: start it again. To "
            "judge the node, take the output of `sudo nvidia-smi -q` and `dmesg` on the host."
        )
        raise Blind("nvidia-smi could not reach the driver: Unknown Error", advice)
    if evidence.exit_status:
        said = (evidence.stdout + evidence.stderr).strip().partition("\n")[0][:120]
        raise Blind(f"nvidia-smi exited with {evidence.exit_status}: {said}", "Run nvidia-smi on the node.")


def _read_xml(evidence: Evidence) -> Element:
    start, end = evidence.stdout.find("<nvidia_smi_log>"), evidence.stdout.rfind("</nvidia_smi_log>")
    if not 0 <= start < end:
        raise Blind("the output of nvidia-smi is " + ("not its report or its table" if start < 0 else "cut off"))
    # Only the root element is parsed. Without the DOCTYPE no entity can be declared, so none is expanded or fetched.
    xml = _PROCESS_NAME.sub(_harmless_name, evidence.stdout[start:end])
    xml = _STRAY_LINE.sub("", _without_unread(xml)) + "</nvidia_smi_log>"
    return fromstring(xml.encode().translate(None, b"\t\n"))  # the layout takes over a third of the parser's time


def parse_smi(evidence: Evidence) -> Smi:
    text = None
    if "<nvidia_smi_log>" not in evidence.stdout:
        require_success(evidence)
        if evidence.stdout.startswith("Skipping"):
            raise Blind("the bug report left nvidia-smi out", "Give the output of `nvidia-smi -q`, if it answers.")
        text = text_as_xml(evidence.stdout)
    log = _Section(_read_xml(evidence) if text is None else text)
    listed, attached = log.each("gpu"), log.integer("attached_gpus")
    may_be_cut = text is not None and attached != len(listed)
    gpus = tuple(_gpu(place, gpu, in_order=not may_be_cut) for place, gpu in enumerate(listed))
    if not gpus:
        raise Blind("nvidia-smi lists no GPU")
    driver, cuda = (find_version(log.raw(tag)) for tag in ("driver_version", "cuda_version"))
    return Smi(driver, cuda, attached, gpus, may_be_cut)


_XML = Form("nvidia-smi -q -x", "<nvidia_smi_log>")
_COMPLAINT = Form(
    "an error of nvidia-smi",
    "Unable to determine the device handle for |Failed to initialize NVML: |NVIDIA-SMI has failed because"
    "|No devices were found *$",
)
NVIDIA_SMI = smi_probe("nvidia-smi", "-q -x", parse_smi, QUERY, _XML, TABLE, CSV, _COMPLAINT, ping="nvidia-smi -L")
