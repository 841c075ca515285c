"""The speeds that the built-in test measured, as figures to judge against floors and peers."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from rackvet.api import NodeView, Outcomes
from rackvet_checks.load.figures import Figure, over_partners
from rackvet_checks.load.payload import BUILT_IN
from rackvet_checks.load.payload_faults import Tested, faults
from rackvet_checks.load.running import (
    HOST_ADVICE,
    PEER_ADVICE,
    SLOW_GPU_ADVICE,
    known_gpus,
    measured_on_gpu,
    require_every_gpu,
)

MEMORY_ADVICE = "Compare its memory's clock and heat with the others'. If a reset does not help, call the vendor."
# Shortfalls that only warn, since a healthy GPU may have them.
FROM_ANY_SOCKET = 0.4  # a healthy H200 gave 50 to 55 GB/s so, and a link that has lost lanes or a generation gives half
WHEREVER_IT_SITS = 1  # the way to the other end may be longer or narrower for some GPUs than for others
PCIE_GB_S = 64  # the most that 16 lanes of generation 5 carry


def floor_of(node: NodeView, name: str) -> float | None:
    """Only what this test itself has measured: the other floors of a profile belong to other tools."""
    floor = (node.profile["selftest_floors"] or {}).get(name)
    return None if floor is None else float(floor)


def _figure(tested: Tested, gpu: int, figure: Figure, name: str, slot: str = "") -> Outcomes:
    """A MIG instance has a share of the GPU that no peer need have."""
    node, index, device = tested.node, tested.indices[gpu], tested.report.devices[gpu]
    if not any(known.mig for known in known_gpus(node) if known.index == index):
        unit = "gbytes_per_second" if figure.unit == "GB/s" else "tera_ops_per_second"
        stored_as = f"selftest_{name}_{unit}"
        figure = replace(figure, floor=floor_of(node, name), stored_as=stored_as, engine=BUILT_IN)
        yield from measured_on_gpu(node, index, replace(figure, model=device.model + slot))


def in_a_tools_place(
    tested: Tested, check: str, stages: tuple[str, ...], speeds: Callable[[Tested, str], Outcomes]
) -> Outcomes:
    """The faults and the speeds. Like the tool, it has to have used every GPU."""
    sound = yield from faults(tested, stages)
    yield from speeds(sound, check)
    require_every_gpu(tested.node, len(tested.indices))


def arithmetic_speeds(tested: Tested, check: str) -> Outcomes:
    for unit in (unit for unit in tested.report.arithmetic if unit.tera_ops):  # only the tensor cores have a rate
        figure = Figure(check, f"{unit.unit} tensor rate", unit.tera_ops, "Top/s", advice=SLOW_GPU_ADVICE)
        yield from _figure(tested, unit.gpu, figure, unit.unit)


def soak_figure(check: str, value: float, unit: str) -> Figure:
    return Figure(check, "speed under full load", value, unit, advice=SLOW_GPU_ADVICE)


def soak_speeds(tested: Tested, check: str) -> Outcomes:
    for soak in tested.report.soak:
        yield from _figure(tested, soak.gpu, soak_figure(check, soak.tera_ops, "Top/s"), "soak")


def memory_speeds(tested: Tested, check: str) -> Outcomes:
    for memory in tested.report.memory:
        for way, value in (("read", memory.read_gb_s), ("write", memory.write_gb_s)):
            figure = Figure(check, f"memory {way} bandwidth", value, "GB/s", advice=MEMORY_ADVICE)
            yield from _figure(tested, memory.gpu, figure, f"memory_{way}")


def copy_speeds(tested: Tested, check: str) -> Outcomes:
    has_nvlink = tested.node.profile["nvlinks_per_gpu"]
    on_a_board = has_nvlink or any(copy.gb_s > PCIE_GB_S for copy in tested.report.peer_copy)
    for copy in (copy for copy in tested.report.host_copy if copy.near):
        ways = ("from_host", "host-to-GPU", copy.from_host_gb_s), ("to_host", "GPU-to-host", copy.to_host_gb_s)
        slot = "" if on_a_board else _slot(tested, copy.gpu)
        doubt = WHEREVER_IT_SITS if not (on_a_board or slot) else FROM_ANY_SOCKET if copy.numa_hidden else 0
        for name, way, value in ways:
            figure = Figure(check, f"{way} bandwidth", value, "GB/s", advice=HOST_ADVICE, warns_within=doubt)
            yield from _figure(tested, copy.gpu, figure, name, slot)
    if has_nvlink or tested.report.visible is None:  # over PCIe, the speed depends on which GPUs were chosen
        for gpu, value in _between_gpus(tested):
            if value:
                doubt = 0 if has_nvlink or value > PCIE_GB_S else WHEREVER_IT_SITS
                figure = Figure(check, "GPU-to-GPU bandwidth", value, "GB/s", advice=PEER_ADVICE, warns_within=doubt)
                yield from _figure(tested, gpu, figure, "to_gpu")
            elif has_nvlink:
                yield tested.failed(gpu, "no-work", "the GPU has no GPU-to-GPU bandwidth", "it can reach no other GPU")


def _slot(tested: Tested, gpu: int) -> str:
    """The most that a card's slot allows, if nvidia-smi says. One that is x8 by design is no peer of the others."""
    for link in (known.pcie for known in known_gpus(tested.node) if known.index == tested.indices[gpu]):
        if link.max_generation and link.max_width:
            return f" in PCIe {link.max_generation} x{link.max_width}"
    return ""


def _between_gpus(tested: Tested) -> Iterator[tuple[int, float]]:
    speeds = {(copy.source, copy.gpu): copy.gb_s for copy in tested.report.peer_copy}
    gpus = sorted({gpu for pair in speeds for gpu in pair})
    if len(speeds) < len(gpus) * (len(gpus) - 1):  # the copies broke off
        return iter(())
    matrix = [[speeds.get((source, reader), 0) for reader in gpus] for source in gpus]
    return zip(gpus, (round(value, 1) for value in over_partners(matrix)), strict=True)
