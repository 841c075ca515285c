"""The GPU that differs from the job's others for the whole sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from statistics import fmean

from rackvet.api import (
    Action,
    Blind,
    Exhibit,
    Fact,
    NodeView,
    Outcomes,
    Peer,
    Result,
    check,
    fail,
    ok,
    on_node,
    skip,
    unknown,
    warn,
)
from rackvet_checks.common.gpus import has_no_gpu
from rackvet_checks.gpu.throttle import SLOWDOWNS
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from rackvet_checks.sources.pci import PCI_DEVICES
from rackvet_checks.triage.gpu_sample import activity_sample, gpu_sample
from rackvet_checks.triage.sample import (
    FEWEST_PEERS,
    FEWEST_READINGS,
    Gpu,
    Seconds,
    Weight,
    has_ended,
    is_hung,
    metric,
    over_the_same_seconds,
    sampled_gpus,
    trouble,
    usual,
    weighed,
)

FIGURES = {
    "utilisation": ("GPU utilisation", "%"),
    "memory_utilisation": ("Memory-bandwidth utilisation", "%"),
    "memory_used": ("GPU memory used", "MiB"),
    "clock": ("SM clock", "MHz"),
    "power": ("Power", "W"),
    "temperature": ("Temperature", "C"),
    "pcie_width": ("PCIe width", "lanes"),
    "sm_activity": ("SM activity", "%"),
    "tensor_activity": ("Tensor activity", "%"),
    "dram_activity": ("DRAM activity", "%"),
}
CLOCK_ADVICE = (
    "Look for a lowered power limit or locked clocks: `nvidia-smi -pl WATTS` and `nvidia-smi -rgc` undo them. If there "
    "is neither, drain the node and load the GPU with `dcgmi diag -r 3`."
)
LINK_ADVICE = "Drain the node and power-cycle it to train the link again. If it stays slow, have the tray reseated."
RANK_ADVICE = (
    "In a synchronous job the others wait for this rank. Read its log and its stack (`py-spy dump -p PID`). If the "
    "trouble stays with this GPU when the ranks move, test it with `dcgmi diag -r 3`."
)


@dataclass(frozen=True)
class Oddity:
    code: str
    summary: str
    figure: str
    advice: str
    weight: float = 0  # 0: worth a look, but a healthy job can look like this too
    action: Action = Action.CHECK_APPLICATION


class Peers:
    """The sampled GPUs of one model."""

    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self.job = [gpu for gpu in gpus if gpu.in_job]
        self.nodes = list(dict.fromkeys(gpu.node for gpu in self.job))
        self.hung = is_hung(self.job)
        self.usual = cache(partial(usual, self.job))

    def in_same_slot(self, gpu: Gpu) -> list[Gpu]:
        return [other for other in self.job if other.index == gpu.index and other.node != gpu.node]

    def with_same_work(self, gpu: Gpu) -> list[Gpu]:
        """Another pipeline stage, or another user's process, shows in the memory that it holds."""
        held = gpu.typical["memory_used"]
        return [o for o in self.job if o is not gpu and abs(o.typical["memory_used"] - held) <= 0.1 * held]


def _slowed(gpu: Gpu, peers: Peers) -> Oddity | None:
    clock = peers.usual("clock")
    lag = max(1 - fmean(gpu.values("clock") or [clock]) / clock, 0) if clock else 0
    for reason, verdict, summary, advice in SLOWDOWNS:
        if gpu.share_with(reason) >= 0.5 and (verdict is fail or lag >= 0.05):
            return Oddity("throttled", summary, "clock", advice, Weight.SLOWED + 9 * lag, Action.INSPECT_HARDWARE)
    if gpu.typical.get("utilisation", 0) < 50:
        return None
    # At its full power limit, a healthy GPU with heavier work than the others runs up to a third slower.
    has_full_limit = gpu.typical.get("power_limit", 0) >= 0.95 * peers.usual("power_limit")
    if gpu.stays_below("clock", (0.6 if has_full_limit and gpu.share_with("sw_power_cap") else 0.88) * clock):
        summary = "the GPU's clock stays below its peers'" if has_full_limit else "a low power limit slows the GPU"
        return Oddity("slow-clock", summary, "clock", CLOCK_ADVICE, Weight.SLOWED + 9 * lag, Action.FIX_CONFIG)
    return None


def _slow_link(gpu: Gpu, peers: Peers) -> Oddity | None:
    """A slot that is as slow on the other nodes is so by design. An idle GPU lowers its link's generation."""
    for figure, what in (("pcie_width", "narrower"), ("pcie_generation", "of a lower generation")):
        applies = figure == "pcie_width" or gpu.typical.get("utilisation", 0) >= 50
        if applies and gpu.stays_below(figure, peers.usual(figure)):
            twins = peers.in_same_slot(gpu)
            if gpu.stays_below(figure, usual(twins or peers.job, figure)):
                summary = f"the GPU's PCIe link is {what} than its peers'"
                return Oddity("slow-link", summary, figure, LINK_ADVICE, Weight.BAD_LINK, Action.INSPECT_HARDWARE)
    return None


def _lagging(gpu: Gpu, peers: Peers) -> Oddity | None:
    """Idle, or doing far less than the GPUs that have the same work."""
    for figure, share, summary in (
        ("utilisation", 0.25, "the GPU is idle while its peers are busy"),
        ("utilisation", 0.7, "the GPU is far less busy than its peers"),
        ("power", 0.65, "the GPU draws far less power than its peers"),
    ):
        if peers.usual("utilisation") < 70 or not gpu.stays_below(figure, share * peers.usual(figure)):
            continue
        alike = peers.with_same_work(gpu)
        level = usual(alike, figure)
        if len(alike) < FEWEST_PEERS or not gpu.stays_below(figure, share * level):
            continue
        halfway = (gpu.typical[figure] + level) / 2
        company = [other for other in alike if other.typical.get(figure, level) < halfway]
        if any(other.node != gpu.node for other in company) and not (peers.hung and 4 * len(company) < len(alike)):
            return None  # the same stage in another replica
        if gpu.node == peers.nodes[0] and peers.job[0].typical.get(figure, level) < halfway:
            summary += "; rank 0 is probably here, and may be saving a checkpoint"
            return Oddity("maybe-lagging", summary, figure, RANK_ADVICE)
        if share > 0.25 and (company or len(peers.nodes) < FEWEST_PEERS):
            return Oddity("maybe-lagging", f"{summary}; a light pipeline stage looks the same", figure, RANK_ADVICE)
        return Oddity("lagging", summary, figure, RANK_ADVICE, Weight.ODD_ONE + 4 * (1 - share))
    return None


def _abandoned(gpu: Gpu, peers: Peers) -> Oddity | None:
    """For a GPU that holds no memory."""
    belongs = gpu.allocated or gpu.node in peers.nodes
    if peers.hung and belongs and 2 * len(peers.in_same_slot(gpu)) > len(peers.nodes) - 1:
        summary = "the GPU has no process, and its peers are waiting"
        advice = "Its rank has ended: read that rank's log."
        return Oddity("rank-ended", summary, "memory_used", advice, Weight.ODD_ONE + 5)
    return None


def _oddity(gpu: Gpu, peers: Peers) -> Oddity | None:
    if gpu.in_job:
        return _slowed(gpu, peers) or _slow_link(gpu, peers) or _lagging(gpu, peers)
    if gpu.allocated is False:
        return None
    return _abandoned(gpu, peers) if peers.job else _slowed(gpu, peers)


def _figures(values: dict[str, float], first: str) -> str:
    units = {"clock": "{:.0f} MHz", "power": "{:.0f} W", "temperature": "{:.0f} C", "utilisation": "{:.0f}% busy"}
    rarer = {"pcie_width": "x{:.0f}", "pcie_generation": "Gen{:.0f}", "memory_used": "{:.0f} MiB"}
    return ", ".join((units | rarer)[name].format(values[name]) for name in {first: "", **units} if name in values)


def _result(gpu: Gpu, odd: Oddity, peers: Peers) -> Result:
    return (fail if odd.weight else warn)(
        odd.summary,
        action=odd.action,
        code=odd.code,
        component=gpu.component,
        observed=_figures(gpu.typical, odd.figure),
        expected=_figures({name: peers.usual(name) for name in gpu.typical}, odd.figure) if peers.job else None,
        advice=odd.advice,
        command=on_node(f"nvidia-smi -q -i {gpu.address}"),
        explains=("gpu.throttle", "gpu.temperature", "gpu.pcie"),
    )


def compare_gpus(facts: Sequence[Peer[Gpu]]) -> Iterator[Result | Exhibit]:
    gpus = over_the_same_seconds([peer.fact for peer in facts])
    for node in sorted({peer.node for peer in facts} - {gpu.node for gpu in gpus}):
        advice = "Its login was slow, which may itself be the trouble. Run again with a longer --sample."
        yield unknown("the node was sampled too late to compare", code="too-late", advice=advice).on(node)
    models = defaultdict(list)
    for gpu in gpus:
        models[gpu.model].append(gpu)
    marked: dict[tuple[str, int], Oddity] = {}
    slowest: tuple[float, str] = (0, "")
    for alike in models.values():
        peers = Peers(alike)
        for gpu in alike:
            if odd := _oddity(gpu, peers):
                marked[gpu.node, gpu.index] = odd
                result = _result(gpu, odd, peers)
                yield from weighed(result, gpu.node, odd.weight)
                if gpu.in_job and odd.weight > slowest[0] and not peers.hung:
                    slowest = odd.weight, f"{gpu.node} {gpu.label}"
    if slowest[1]:
        yield trouble("straggler", f"a straggler: the other ranks wait for {slowest[1]} at each step")

    shown = [gpu for gpu in gpus if gpu.in_job or (gpu.node, gpu.index) in marked]
    for figure, (name, unit) in FIGURES.items():
        level = usual(shown, figure)
        points = []
        for gpu in shown:
            value, odd = gpu.typical.get(figure), marked.get((gpu.node, gpu.index))
            stands_out = odd is not None and (figure == odd.figure or abs((value or 0) - level) > 0.15 * level)
            points.append((gpu.node, gpu.label, value, stands_out))
        yield metric(name, unit, points)


@check("triage.gpus", probes=[gpu_sample, activity_sample, NVIDIA_SMI, PCI_DEVICES], fleet=compare_gpus)
def gpus(node: NodeView, *, sample: Seconds = 10, dcgm: bool = True) -> Outcomes:
    """No GPU of the job differs from its peers for the whole `sample`.

    A GPU fails if it is slowed by heat or power [throttled], has a lower clock [slow-clock] or a slower PCIe link
    [slow-link], is idle or draws far less power than those that hold as much memory [lagging], or has no process while
    its peers wait [rank-ended]. A difference that pipeline stages or a checkpoint can explain warns at most
    [maybe-lagging]. A node that was sampled after the others [too-late] or only once [one-reading] is unknown. The
    peers are the GPUs that hold memory and, with --job, are the job's; an ended job has none. With `dcgm`, its SM,
    tensor and DRAM activity are sampled too, where it runs.
    """
    if has_no_gpu(node):
        yield skip("the node has no NVIDIA GPU")
        return
    node.read(gpu_sample(sample))
    found = sampled_gpus(node, sample)
    yield from (Fact(gpu) for gpu in found if len(gpu.readings) >= FEWEST_READINGS)
    for gpu in (gpu for gpu in found if gpu.allocated is not False):
        if len(gpu.readings) < FEWEST_READINGS:
            advice = "A slow nvidia-smi may itself be the trouble. Run again with a longer --sample."
            raise Blind(f"nvidia-smi gave only one reading of {gpu.label}", advice, code="one-reading")
        if not {"memory_used", "clock"} <= gpu.typical.keys():
            advice = "Run nvidia-smi on the node. In MIG mode, only root may read a GPU's memory."
            summary = f"nvidia-smi did not give the memory use or the clock of {gpu.label}"
            raise Blind(summary, advice, code="unreadable")
    if in_job := sum(gpu.in_job for gpu in found):
        yield ok("no GPU stands out", observed=f"{in_job} GPUs, {len(found[0].readings)} readings")
    else:
        yield skip("the job has ended" if has_ended(node) else "the job holds no GPU memory here")
