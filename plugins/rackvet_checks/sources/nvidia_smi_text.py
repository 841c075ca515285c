"""nvidia-smi's table, CSV and text of `-q`, turned into the elements of its XML, so that all give one record."""

import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element, SubElement

from rackvet.api import Form, is_shortened
from rackvet_checks.sources.nvidia_smi_csv import CSV, OF_A_SICK_GPU, gpus_in

_BUS_ID = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
_FIRST_ROW = rf"\| +(\d+) +(\S[^|\n]*?) +(\S+) *\| *({_BUS_ID}) [^|\n]*\| *([^|\n]*?) *\|"
QUERY = Form(
    "nvidia-smi -q",
    rf"=+NVSMI LOG=+|Attached GPUs +: |GPU {_BUS_ID} *$|Remapped Rows *$|ECC Errors *$|Retired Pages *$"
    r"|Clocks (?:Event|Throttle) Reasons *$|Fabric *\n *State +: |Remapping Failure Occurred +: "
    r"|GPU Recovery Action +: |Volatile *$|[HS]W [\w ]{0,20}Slowdown +: (?:Not )?Active",
    typed=r"nvidia-smi (?:-q|--query)(?: -[xdi]\b.*| *\|.*)?$|Skipping:? nvidia-smi",
)
TABLE = Form("nvidia-smi", rf"\| NVIDIA-SMI \d|{_FIRST_ROW}", typed=r"nvidia-smi$")

# Where each line of `-q` goes. Pastes lose their indentation, so a line is placed by the last heading above it.
_ANYWHERE = {
    "Product Name": "product_name",
    "Persistence Mode": "persistence_mode",
    "Serial Number": "serial",
    "GPU UUID": "uuid",
    "Minor Number": "minor_number",
    "VBIOS Version": "vbios_version",
    "GPU C2C Mode": "c2c_mode",
    "Virtualization Mode": "gpu_virtualization_mode/virtualization_mode",
    "GPU Recovery Action": "gpu_recovery_action",
    "Reset Required": "gpu_reset_status/reset_required",
    "Drain and Reset Recommended": "gpu_reset_status/drain_and_reset_recommended",
    "Replays Since Reset": "pci/replay_counter",
    "Fan Speed": "fan_speed",
    "Sparse Operation Mode": "sparse_operation_mode",
    "Compute Mode": "compute_mode",
    "SRAM Threshold Exceeded": "ecc_errors/aggregate/sram_threshold_exceeded",
    "Channel Repair Pending": "ecc_errors/channel_repair_pending",
    "TPC Repair Pending": "ecc_errors/tpc_repair_pending",
    "Unrepairable Memory": "ecc_errors/unrepairable_memory",
    "Pending Page Blacklist": "retired_pages/pending_blacklist",
    "Remapping Failure Occurred": "remapped_rows/remapped_row_failure",
    "GPU Current Temp": "temperature/gpu_temp",
    "GPU T.Limit Temp": "temperature/gpu_temp_tlimit",
    "GPU Current T.Limit Temp": "temperature/gpu_temp_tlimit",
    "GPU Slowdown Temp": "temperature/gpu_temp_slow_threshold",
    "GPU Slowdown T.Limit Temp": "temperature/gpu_temp_slow_tlimit_threshold",
    "GPU Max Operating Temp": "temperature/gpu_temp_max_gpu_threshold",
    "GPU Max Operating T.Limit Temp": "temperature/gpu_temp_max_gpu_tlimit_threshold",
    "Memory Current Temp": "temperature/memory_temp",
    "Memory Max Operating Temp": "temperature/gpu_temp_max_mem_threshold",
    "Processes": "processes",
}
_REASON = "clocks_event_reasons/clocks_event_reason_"
_LINK = "pci/pci_gpu_link_info/"
# By heading: the start of the path, and the lines whose names do not simply become the rest of it.
_UNDER: dict[str, tuple[str, dict[str, str]]] = {
    "mig mode": ("mig_mode/", {"Current": "current_mig", "Pending": "pending_mig"}),
    "platform info": ("platformInfo/", {"Host ID": "host_id", "Module Id": "module_id"}),
    "pcie generation": (f"{_LINK}pcie_gen/", {"Max": "max_link_gen", "Current": "current_link_gen"}),
    "link width": (f"{_LINK}link_widths/", {"Max": "max_link_width", "Current": "current_link_width"}),
    "clocks event reasons": (_REASON, {"Idle": "gpu_idle", "Display Clock Setting": "display_clocks_setting"}),
    "fb memory usage": ("fb_memory_usage/", {}),
    "utilization": ("utilization/", {"GPU": "gpu_util", "Gpu": "gpu_util"}),
    "ecc mode": ("ecc_mode/", {"Current": "current_ecc", "Pending": "pending_ecc"}),
    "volatile": ("ecc_errors/volatile/", {"SRAM Uncorrectable SEC-DED": "sram_uncorrectable_secded"}),
    "volatile single bit": ("ecc_errors/volatile/single_bit/", {}),
    "volatile double bit": ("ecc_errors/volatile/double_bit/", {}),
    "retired pages": ("retired_pages/", {"Pending": "pending_retirement"}),
    "remapped rows": (
        "remapped_rows/remapped_row_",
        {"Correctable Error": "corr", "Uncorrectable Error": "unc"},
    ),
    "gpu power readings": ("gpu_power_readings/", {"Instantaneous Power Draw": "instant_power_draw"}),
    "clocks": ("clocks/", {"SM": "sm_clock"}),
    "max clocks": ("max_clocks/", {"SM": "sm_clock"}),
    "fabric": ("fabric/", {"CliqueId": "cliqueId", "ClusterUUID": "clusterUuid"}),
    "health": ("fabric/health/", {}),
}
_OLDER_HEADINGS = {"clocks throttle reasons": "clocks event reasons", "power readings": "gpu power readings"}
_OF_THE_LOG = {"Driver Version": "driver_version", "CUDA Version": "cuda_version", "Attached GPUs": "attached_gpus"}
_OF_A_PROCESS = {"Process ID": "pid", "Type": "type", "Name": "process_name", "Used GPU Memory": "used_memory"}
_OF_A_MIG_DEVICE = {
    ("shared", "Multiprocessor count"): "device_attributes/shared/multiprocessor_count",
    ("fb memory usage", "Total"): "fb_memory_usage/total",
    ("shared fb memory usage", "Total"): "fb_memory_usage/total",
}
_LOST_ITS_UNIT = re.compile(r"(?:Temp|Limit|Max|Current) +: +-?[\d.]*\s*\Z")

# A GPU whose later rows are cut off or garbled still counts.
_GPU_ROWS = (
    _FIRST_ROW + r"(?: *\n(?: *\n)? *\| *(\S+) +(\S+) +(\S+) +([^/|\n]+?) */ *([^|\n]+?) *"
    r"\| *([^/|\n]*?) *(?:/[^|\n]*)?\| *(\S+) +([^|\n]+?) *\|(?: *\n(?: *\n)? *\| +\| +\| *(\S+) *\|)?)?"
)
_MIG_ROW = r"(?m)^ *\| +(\d+) +\d+ +\d+ +\d+ +\| +\d+MiB */ *(\d+)MiB *\| *(\d+) +(\d*)"
_PROCESS_ROW = r"(?m)^ *\| +(\d+) +(?:\S+ +\S+ +)?(\d+) +([CGM+]+) +(\S.{0,200}?) +(\d+MiB|N/A) +\|"
_TABLE_WORDS = {"On": "Enabled", "Off": "Disabled", "E. Process": "Exclusive_Process", "E. Thread": "Exclusive_Thread"}


def _at(element: Element, path: str) -> Element:
    for tag in path.split("/"):
        found = element.find(tag)
        element = SubElement(element, tag) if found is None else found
    return element


@dataclass
class _QueryReader:
    log: Element = field(default_factory=lambda: Element("nvidia_smi_log"))
    gpu: Element | None = None
    heading: str = ""
    mig_device: Element | None = None
    process: Element | None = None

    def start_gpu(self, bus_id: str) -> Element:
        self.gpu, self.mig_device, self.process = SubElement(self.log, "gpu", id=bus_id, brief="yes"), None, None
        return self.gpu

    def put(self, path: str, value: str) -> Element:
        """An excerpt may lack the line that starts each GPU, and then a value that comes again is the next GPU's."""
        gpu = self.gpu
        if gpu is None or (not gpu.get("id") and gpu.findtext(path)):
            gpu = self.start_gpu("")
        element = _at(gpu, path)
        element.text = element.text or value
        return element

    def read_heading(self, line: str) -> None:
        name = _OLDER_HEADINGS.get(line.lower(), line.lower())
        if re.fullmatch(f"GPU {_BUS_ID}", line):
            self.start_gpu(line[4:])
        elif name == "mig device":
            self.mig_device = SubElement(self.put("mig_devices", ""), "mig_device")
        elif name == "processes":
            self.put("processes", "")
        elif name in ("single bit", "double bit") and self.heading.startswith("volatile"):
            name = f"volatile {name}"
        elif name == "gpu ceiling power limit":  # from driver 610, within the readings
            name = self.heading
        elif is_shortened(line) and self.gpu is not None:
            self.gpu.set("cut", "yes")
        self.heading = name

    def read_value(self, key: str, value: str) -> None:
        if key == "Accounting Mode":  # the first line after the MIG devices
            self.mig_device = None
        if key != "Name" and (sick := OF_A_SICK_GPU.match(value)):  # the record looks for it in the temperature
            _at(self.gpu if self.gpu is not None else self.start_gpu(""), "temperature/gpu_temp").text = sick[0]
        elif key.endswith("Slowdown") and value.endswith("Active"):  # grep leaves no heading above them
            self.put(_REASON + key.lower().replace(" ", "_"), value)
        elif key in _OF_THE_LOG:
            _at(self.log, _OF_THE_LOG[key]).text = value
        elif self.mig_device is not None and key not in _ANYWHERE:
            if path := _OF_A_MIG_DEVICE.get((self.heading, key)):
                _at(self.mig_device, path).text = value
        elif self.heading == "processes" and key in _OF_A_PROCESS:
            if key == "Process ID" or self.process is None:
                self.process = SubElement(self.put("processes", ""), "process_info")
            _at(self.process, _OF_A_PROCESS[key]).text = value
        elif key in _ANYWHERE:
            self.put(_ANYWHERE[key], value)
        elif self.heading in _UNDER:
            start, names = _UNDER[self.heading]
            self.put(start + names.get(key, re.sub(r"[^a-z0-9]+", "_", key.lower())), value)


def _query_as_xml(text: str) -> Element:
    reader = _QueryReader()
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    for line in lines[:-1] if _LOST_ITS_UNIT.search(text.rstrip()[-200:]) else lines:
        key, has_value, value = line.partition(" :")
        if has_value:
            reader.read_value(key.rstrip().removesuffix(" Specification")[:80] or "?", value.strip())
        elif ":" not in line or line.startswith("GPU "):  # any other is a warning
            reader.read_heading(line)
    for gpu in reader.log.findall("gpu"):
        if None not in (gpu.find("product_name"), gpu.find("processes")) and not gpu.get("cut"):
            del gpu.attrib["brief"]
        _settle_reasons(gpu)
    return reader.log


def _settle_reasons(gpu: Element) -> None:
    """A part of the clocks' reasons can show a slowdown, but not that there is none."""
    reasons = _at(gpu, "clocks_event_reasons")
    if any(reason.text == "Active" and "slowdown" in reason.tag for reason in reasons):
        slowdown = _at(gpu, f"{_REASON}hw_slowdown")
        slowdown.text = slowdown.text or "Not Active"
    elif gpu.find(f"{_REASON}sw_thermal_slowdown") is None:
        gpu.remove(reasons)


def _csv_as_xml(text: str) -> Element:
    log = Element("nvidia_smi_log")
    for values in gpus_in(text):
        bus_id, index = values.pop("id", ""), values.pop("index", "")
        bus_id, index = bus_id if re.fullmatch(_BUS_ID, bus_id) else "", index if index.isdecimal() else ""
        gpu = SubElement(log, "gpu", id=bus_id, index=index, brief="yes")
        for path, value in values.items():
            _at(log if path == "driver_version" else gpu, path).text = value
        _settle_reasons(gpu)
    return log


def _table_as_xml(text: str) -> Element:
    log = Element("nvidia_smi_log")
    for label, tag in (("(?:Driver|KMD)", "driver_version"), ("CUDA(?: UMD)?", "cuda_version")):
        if found := re.search(rf"{label} Version: (\S+)", text):
            _at(log, tag).text = found[1]
    # `watch` repeats the table. A GPU's last rows stand for all, unless earlier ones show errors.
    rows = {(row[3], row[4], "ERR!" in row): row for row in re.findall(_GPU_ROWS, text)}
    gpus = {row[0]: _table_gpu(log, row) for row in rows.values()}
    for index, memory, multiprocessors, errors in re.findall(_MIG_ROW, text):
        if index in gpus:
            device = SubElement(_at(gpus[index], "mig_devices"), "mig_device")
            _at(device, "fb_memory_usage/total").text = memory
            _at(device, "device_attributes/shared/multiprocessor_count").text = multiprocessors
            if errors.strip("0"):  # in MIG mode, the GPU's own row has no count
                _at(gpus[index], "ecc_errors/volatile/dram_uncorrectable").text = errors
    if "| Processes:" in text:
        running = re.findall(_PROCESS_ROW, text)
        for index, gpu in gpus.items():
            processes = _at(gpu, "processes")
            for _, *values in (row for row in running if row[0] == index):
                process = SubElement(processes, "process_info")
                for tag, value in zip(_OF_A_PROCESS.values(), values, strict=True):
                    _at(process, tag).text = value.removesuffix("MiB")
        if "0" in gpus and not is_shortened(text):
            _at(log, "attached_gpus").text = str(len(gpus))
    else:  # the list of MIG devices may have been cut off with it
        for gpu in (gpu for gpu in gpus.values() if gpu.find("mig_devices") is None):
            if gpu.findtext("mig_mode/current_mig") == "Enabled":
                gpu.remove(_at(gpu, "mig_mode"))
    return log


def _table_gpu(log: Element, row: tuple[str, ...]) -> Element:
    index, name, persistence, bus_id, errors, fan, celsius, state, draw, limit, used, busy, mode, mig = row
    errors = errors.removesuffix("*")  # a change of the mode is pending
    gpu = SubElement(log, "gpu", id=bus_id, index=index, brief="yes")
    values = {
        "product_name": name,
        "persistence_mode": _TABLE_WORDS.get(persistence, persistence),
        "ecc_mode/current_ecc": "Enabled" if errors.isdecimal() else _TABLE_WORDS.get(errors, errors),
        "ecc_errors/volatile/dram_uncorrectable": errors,
        "fan_speed": fan,
        "temperature/gpu_temp": celsius.removesuffix("C"),
        "performance_state": state,
        "gpu_power_readings/power_draw": draw.removesuffix("W"),
        "gpu_power_readings/current_power_limit": limit.removesuffix("W"),
        "fb_memory_usage/used": used.removesuffix("MiB"),
        "utilization/gpu_util": busy.removesuffix("%"),
        "compute_mode": _TABLE_WORDS.get(mode, mode),
        "mig_mode/current_mig": mig,
    }
    for path, value in values.items():
        _at(gpu, path).text = value
    return gpu


def text_as_xml(text: str) -> Element | None:
    """A GPU is marked `brief` where the text leaves out some of what the XML has."""
    text = re.sub(r"[ \t]{2,}", "  ", text)
    for form, convert in ((QUERY, _query_as_xml), (TABLE, _table_as_xml), (CSV, _csv_as_xml)):
        if re.search(rf"(?m)^ *(?:{form.lines})", text):
            return convert(text)
    return None
