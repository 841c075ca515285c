"""How the GPUs are divided."""

import re
from typing import Annotated

from pydantic import NonNegativeInt, StringConstraints

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, ok, skip
from rackvet_checks.common.gpus import RESET_ADVICE, about, gpu_check, read_gpus, unreadable
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.nvidia_smi import Gpu, smi_probe

MigProfile = Annotated[str, StringConstraints(pattern=r"^([0-9]+c\.)?[0-9]+g\.[0-9]+gb\S*$")]
MigLayout = list[MigProfile] | dict[NonNegativeInt, list[MigProfile]]
LAYOUT_ADVICE = (
    "Turn MIG on with `nvidia-smi -i INDEX -mig 1`, or off with `-mig 0`. While it is on, jobs need instances, "
    "which `nvidia-smi mig -cgi LIST -C` creates."
)


def parse_instances(evidence: Evidence) -> dict[str, list[str]]:
    """The profiles of the MIG instances, by GPU UUID."""
    _, *pieces = re.split(r"^GPU \d+: .*\(UUID: (\S+)\)$", evidence.stdout, flags=re.MULTILINE)
    if not pieces:
        raise Blind("nvidia-smi -L lists no GPU")
    lists = (re.findall(r"^ +MIG (\S+) +Device .*\)$", text, re.MULTILINE) for text in pieces[1::2])
    return dict(zip(pieces[::2], lists, strict=True))


MIG_INSTANCES = smi_probe("nvidia-smi-list", "-L", parse_instances)


def _instances_probe(mig_layout: MigLayout | None) -> Probe[dict[str, list[str]]] | None:
    return MIG_INSTANCES if mig_layout else None  # the XML report does not name the profiles


def _layout_mismatch(node: NodeView, gpu: Gpu, wanted: list[str]) -> str | None:
    """What the GPU has, if that is not what is wanted."""
    if not gpu.mig:
        return "MIG off" if wanted else None
    if not wanted or len(gpu.mig_devices) != len(wanted):
        return f"{len(gpu.mig_devices)} MIG instances"
    found = node.read(MIG_INSTANCES).get(gpu.uuid or "", [])
    if len(found) != len(wanted):
        raise Blind("nvidia-smi -L and -q disagree on the MIG instances", "Run again once they have stopped changing.")
    return None if sorted(found) == sorted(wanted) else ", ".join(sorted(found))


@gpu_check("gpu.mig", _instances_probe)
def gpu_mig(node: NodeView, *, mig_layout: MigLayout | None = None) -> Outcomes:
    """The GPUs are divided as the site declares.

    `mig_layout` is the list of instances for every GPU, such as [3g.40gb, 3g.40gb], or such lists by GPU index. An
    empty list, or an index left out, means MIG off. Any other layout fails [wrong-layout]. With none declared, it only
    warns of a GPU in MIG mode with no instance, which can run nothing [no-instance]. A change of mode that waits for a
    reset is a warning [mode-pending].
    """
    for gpu in read_gpus(node):
        wanted = mig_layout.get(gpu.index, []) if isinstance(mig_layout, dict) else mig_layout
        report = Reporter(Action.FIX_CONFIG, **about(gpu))
        if wanted is not None and gpu.mig is None and (wanted or node.profile["gpus"]):
            yield unreadable(gpu, "MIG mode")
        elif wanted is not None and (found := _layout_mismatch(node, gpu, wanted)):
            summary, expected = "the MIG layout is not the declared one", ", ".join(sorted(wanted)) or "MIG off"
            yield report.fail("wrong-layout", summary, LAYOUT_ADVICE, observed=found, expected=expected)
        elif gpu.mig_pending not in (None, gpu.mig):
            summary = f"MIG mode will be {'on' if gpu.mig_pending else 'off'} after a reset"
            yield report.warn("mode-pending", summary, f"If that is meant: {RESET_ADVICE}", action=Action.RESET_GPU)
        elif gpu.mig and not gpu.mig_devices:
            yield report.warn("no-instance", "MIG mode is on, with no instance", LAYOUT_ADVICE)
    yield skip("no mig_layout is declared") if mig_layout is None else ok("the MIG layout is as declared")
