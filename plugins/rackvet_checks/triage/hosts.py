"""The host that is short of CPU or memory, has processes stuck in the kernel, or froze during the sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from rackvet.api import Action, Exhibit, Fact, NodeView, Outcomes, Peer, Result, check, fail, ok, on_node, warn
from rackvet_checks.triage.gpu_sample import gpu_sample
from rackvet_checks.triage.host_sample import counter_sample
from rackvet_checks.triage.sample import Seconds, Weight, began, metric, sampled_gpus, weighed

TIMES_THE_PEERS = 3
LATE_START = 5  # seconds after its peers, from which a node may simply have run out of time


@dataclass(frozen=True)
class Limit:
    name: str
    unit: str
    floor: float  # below this it harms no job, whatever the peers have
    summary: str
    command: str
    can_be_normal: bool = False


LIMITS = {
    "load": Limit("Load", "% of the CPUs", 150, "the host's CPUs are overloaded", "top -b -n 1 | head -n 20"),
    "memory_pressure": Limit(
        "Memory pressure", "% of the time", 10, "the host is short of memory", "ps -eo rss,user,comm --sort=-rss | head"
    ),
    "io_wait": Limit("I/O wait", "%", 5, "the host waits for I/O, as it would for a checkpoint", "vmstat 1 5", True),
}


@dataclass(frozen=True)
class Host:
    started: float
    figures: dict[str, float] | None  # None: its sample never came back
    stuck: Sequence[str] = ()
    has_job: bool = False
    is_stalled: bool = False


def _frozen() -> Result:
    return fail(
        "the node stopped answering during the sample",
        code="frozen",
        action=Action.INSPECT_HARDWARE,
        advice="It took the login, and then could not read its own counters while its peers could. Look at its "
        "console through the BMC.",
        command=on_node("uptime; sudo dmesg -T | tail -n 40"),
        explains=("*", "!bmc.*", "!gpu.driver", "!triage.timeline"),
    )


def _stuck(host: Host, is_alone: bool) -> Result:
    return (fail if is_alone and host.is_stalled else warn)(
        "processes are stuck in state D",
        action=Action.WATCH,
        code="stuck",
        subject="state D",
        observed=", ".join(host.stuck[:4]) + (f" and {len(host.stuck) - 4} more" if len(host.stuck) > 4 else ""),
        advice="They did not run once during the sample. Their wait channel names the cause, usually a file server, a "
        "disk or the GPU driver.",
        command=on_node("ps -eo stat,pid,user,wchan:32,comm | grep ^D"),
    )


def compare_hosts(peers: Sequence[Peer[Host]]) -> Iterator[Result | Exhibit]:
    answered = [(peer.node, peer.fact, peer.fact.figures) for peer in peers if peer.fact.figures is not None]
    if not answered:
        return
    on_time = median(host.started for _, host, _ in answered) + LATE_START
    yield from (_frozen().on(peer.node) for peer in peers if peer.fact.figures is None and peer.fact.started < on_time)
    with_stuck = [(node, host) for node, host, _ in answered if host.stuck]
    for node, host in with_stuck:
        yield from weighed(_stuck(host, 2 * len(with_stuck) <= len(answered)), node, Weight.HOST + 4)
    for figure, limit in LIMITS.items():
        values = {node: figures[figure] for node, _, figures in answered if figure in figures}
        odd = set()
        for node, host, _ in answered:
            if host.has_job and values.get(node, 0) >= limit.floor and len(values) > 1:
                level = median(value for other, value in values.items() if other != node)
                if values[node] >= TIMES_THE_PEERS * level:
                    odd.add(node)
                    result = (warn if limit.can_be_normal else fail)(
                        limit.summary,
                        action=Action.CHECK_APPLICATION,
                        code=figure.replace("_", "-"),
                        subject=figure.replace("_", " "),
                        observed=f"{values[node]:.0f}{limit.unit}",
                        expected=f"{level:.0f}{limit.unit}",
                        advice="See whether the job's own processes cause it, or something else on the node.",
                        command=on_node(limit.command),
                    )
                    yield from weighed(result, node, Weight.HOST)
        yield metric(limit.name, limit.unit, ((node, None, value, node in odd) for node, value in values.items()))


@check("triage.hosts", probes=[counter_sample, gpu_sample], fleet=compare_hosts)
def hosts(node: NodeView, *, sample: Seconds = 10) -> Outcomes:
    """No host is overloaded, short of memory or stuck during the `sample`.

    Where the job is running, a load over 150% of the CPUs [load] or memory pressure over 10% [memory-pressure] fails at
    three times the peers', and I/O wait over 5% warns [io-wait]. Processes that stay in state D warn, and fail where
    the job's GPUs do no work and most nodes have none [stuck]. A node that takes the login and never ends its sample
    fails [frozen].
    """
    probe = counter_sample(sample)
    if node.hung(probe) or node.outlasted_run(probe):
        yield Fact(Host(began(node), None))
    counters = node.read(probe)
    figures = {figure: value for figure in LIMITS if (value := getattr(counters, figure)) is not None}
    gpus = [gpu for gpu in sampled_gpus(node, sample) if gpu.in_job]
    is_stalled = bool(gpus) and all(gpu.is_waiting or gpu.stays_below("utilisation", 10) for gpu in gpus)
    yield Fact(Host(began(node), figures, counters.stuck, bool(gpus), is_stalled))
    yield ok("the host does not stand out", observed={name: round(value, 1) for name, value in figures.items()})
