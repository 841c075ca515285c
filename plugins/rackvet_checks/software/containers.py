"""What gives a container its GPUs."""

import re
from dataclasses import dataclass

from rackvet.api import (
    Action,
    Blind,
    Evidence,
    Fact,
    Measure,
    NodeView,
    Outcomes,
    PeerValue,
    Probe,
    compare_with_peers,
    ok,
    on_node,
    skip,
)
from rackvet_checks.common.gpus import gpu_check
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.sources.alike import once_for_equal_output
from rackvet_checks.sources.rows import lines_before_end


@dataclass(frozen=True)
class Runtime:
    enroot: bool
    toolkit: str | None  # the version of nvidia-ctk
    cli: bool  # nvidia-container-cli, through which enroot and Docker's hook reach the driver
    sees_driver: bool
    complaint: str | None  # what the cli said when it failed


@once_for_equal_output
def parse_runtime(evidence: Evidence) -> Runtime:
    problem = "the container tools could not be listed"
    lines = lines_before_end(evidence, problem)
    if "begin" not in lines:
        raise Blind(problem)
    toolkit = re.search(r"NVIDIA Container Toolkit CLI version (\d\S+)", evidence.stdout)
    sees_driver = re.search(r"^NVRM version: +\d", evidence.stdout, re.MULTILINE)
    said = evidence.stderr.strip().rpartition("\n")[2][:200]
    complaint = said if "cli failed" in lines else None
    return Runtime("enroot" in lines, toolkit[1] if toolkit else None, "cli" in lines, bool(sees_driver), complaint)


# enroot is not run, because it creates its folders at every start.
CONTAINER_TOOLS = Probe(
    "container-tools",
    """\
echo begin
command -v enroot >/dev/null && echo enroot
command -v nvidia-ctk >/dev/null && nvidia-ctk --version
command -v nvidia-container-cli >/dev/null && echo cli && { nvidia-container-cli info || echo cli failed; }
echo end
""",
    parse_runtime,
    timeout=30,
    lane="gpu-driver",
)


@gpu_check("container.runtime", CONTAINER_TOOLS, fleet=compare_with_peers)
def runtime(node: NodeView) -> Outcomes:
    """The NVIDIA Container Toolkit or enroot can reach the GPU driver.

    Both go through nvidia-container-cli, which is asked for the driver; no container is started. It fails if that finds
    no driver [no-driver], or if enroot is installed without it [cli-missing]. A toolkit version that differs from the
    majority warns. A node with neither is skipped.
    """
    tools = node.read(CONTAINER_TOOLS)
    yield Measure(None, {"container_toolkit": tools.toolkit})
    if tools.toolkit:
        advice = "Install the version of the others, then restart Docker or containerd on the drained node."
        command = on_node("nvidia-ctk --version")
        yield Fact(PeerValue("NVIDIA Container Toolkit", tools.toolkit, advice, command=command))

    if tools.complaint and "permission" in tools.complaint.lower():
        raise Blind(f"this login may not use the GPUs: {tools.complaint}", "Give it access to /dev/nvidia*.")
    if tools.complaint is not None:
        report = Reporter(Action.FIX_CONFIG, command=on_node("nvidia-container-cli --debug=/dev/stderr info"))
        advice = "No container will start with a GPU. If nvidia-smi works, run `sudo ldconfig` and reinstall "
        advice += "libnvidia-container1 and libnvidia-container-tools."
        yield report.fail("no-driver", "nvidia-container-cli cannot reach the driver", advice, observed=tools.complaint)
    elif tools.sees_driver:
        yield ok(f"{'enroot' if tools.enroot else 'the container toolkit'} reaches the driver", observed=tools.toolkit)
    elif tools.cli:
        raise Blind("nvidia-container-cli named no driver", "Run `nvidia-container-cli info` on the node.")
    elif tools.enroot:
        report = Reporter(Action.FIX_CONFIG, command=on_node("command -v enroot nvidia-container-cli"))
        advice = "Its GPU hook needs that tool, so GPU containers will not start. Install libnvidia-container-tools."
        yield report.fail("cli-missing", "enroot is installed without nvidia-container-cli", advice)
    else:
        yield skip("nvidia-container-cli is not installed")
