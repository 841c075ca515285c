"""Temperature, power, clock and throttling, sampled beside a long load."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rackvet.api import Action, Exhibit, Fact, Measure, NodeView, Outcomes, Peer, on_node, warn
from rackvet_checks.load.running import gpu_component

SAMPLES = 60  # a GPU, however long the run
SAMPLED = (("Temperature", "°C", "temperature.gpu"), ("Power", "W", "power.draw"), ("SM clock", "MHz", "clocks.sm"))
# Bits of NVML's reasons. The power cap, which a full load always reaches, is not among them.
SLOWDOWNS = {0x8: "hardware slowdown", 0x20: "thermal slowdown", 0x40: "hardware thermal slowdown", 0x80: "power brake"}
MOST_THROTTLED = 0.1  # of the samples

_SAMPLE = re.compile(r"^(\d+), ([^,\n]+), ([^,\n]+), ([^,\n]+)(?:, (?:0x([0-9a-fA-F]+)|[^,\n]+))?\n", re.MULTILINE)


@dataclass(frozen=True)
class Series:
    """The fact from which the report draws one line."""

    row: dict[str, Any]


def _interval(duration: float) -> int:
    return math.ceil(duration / SAMPLES)


def while_sampling(duration: float, load: str) -> str:
    """A command around `load`, which has to set $status. The samples go to stderr, where they cut into nothing."""
    fields = ",".join(field for _, _, field in SAMPLED)
    # The alias is that of a GPU Operator's host. `timeout` cannot call it, and sudo's rule cannot hold the interval.
    return f"""\
{{
  if alias nvidia-smi >/dev/null 2>&1; then
    for _ in $(seq {math.ceil(duration / _interval(duration))}); do
      sleep {_interval(duration)} >/dev/null 2>&1
      nvidia-smi --query-gpu=index,{fields},clocks_event_reasons.active --format=csv,noheader,nounits
      [ $? = 0 ] || break
    done
    exit
  fi
  reasons=clocks_event_reasons.active
  timeout --foreground 20 nvidia-smi --query-gpu=$reasons --format=csv >/dev/null ||
    reasons=clocks_throttle_reasons.active
  exec timeout --foreground {math.ceil(duration)} stdbuf -oL nvidia-smi \\
    --query-gpu=index,{fields},$reasons --format=csv,noheader,nounits -l {_interval(duration)}
}} >&2 &
{load}
[ "$status" = 0 ] || kill $! 2>/dev/null
wait
exit "$status"
"""


def parse_samples(text: str) -> dict[int, list[list[int | None]]]:
    """By GPU, a series for each of SAMPLED. None stands for a reading that the GPU did not give."""
    series: dict[int, list[list[int | None]]] = defaultdict(lambda: [[] for _ in SAMPLED])
    for index, *readings, _ in _SAMPLE.findall(text):
        for values, reading in zip(series[int(index)], readings, strict=True):
            whole = reading.partition(".")[0]
            values.append(int(whole) if whole.isdecimal() else None)
    return dict(series)


def lack_of_samples(text: str) -> str:
    """To end a sentence about a load that passed: heat and throttling were then not seen."""
    return "" if _SAMPLE.search(text) else "; nvidia-smi gave no samples"


def without_samples(text: str) -> str:
    return _SAMPLE.sub("", text)


def sampled(node: NodeView, text: str, duration: float, loaded: Sequence[int] | None = None) -> Outcomes:
    """The series and peaks of the GPUs that were `loaded`, and a warning for one that throttled."""
    reasons = defaultdict(list)
    for index, *_, bits in _SAMPLE.findall(text):
        reasons[int(index)].append(int(bits or "0", 16) & sum(SLOWDOWNS))
    for index, readings in parse_samples(text).items():
        if loaded is not None and index not in loaded:
            continue
        for (metric, unit, _), values in zip(SAMPLED, readings, strict=True):
            row = {"subject": f"GPU {index}", "metric": metric, "unit": unit}
            yield Fact(Series({**row, "interval": _interval(duration), "values": values}))
        gpu, throttled = gpu_component(node, index), [bits for bits in reasons[index] if bits]
        heat, power, _ = (max(filter(None, values), default=None) for values in readings)
        yield Measure(gpu, {"burn_peak_celsius": heat, "burn_peak_watts": power})
        if len(throttled) > max(1, MOST_THROTTLED * len(reasons[index])):
            names = ", ".join(name for bit, name in SLOWDOWNS.items() if any(bits & bit for bits in throttled))
            yield warn(
                "the GPU throttled under load",
                code="throttles",
                action=Action.INSPECT_HARDWARE,
                component=gpu,
                observed=f"{names}, in {len(throttled)} of {len(reasons[index])} samples",
                advice="Check the airflow, the room's temperature and the power supplies.",
                command=on_node(f"nvidia-smi -q -d PERFORMANCE,TEMPERATURE -i {index}"),
            )


def show_series(peers: Sequence[Peer[Any]]) -> Iterator[Exhibit]:
    yield Exhibit("soak", [{"node": peer.node, **peer.fact.row} for peer in peers if isinstance(peer.fact, Series)])
