"""A real container on the node's GPUs."""

import re
import shlex
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from rackvet.api import Action, Blind, Evidence, NodeView, Outcomes, Probe, fail, ok, on_node, skip
from rackvet_checks.common.gpus import about, read_gpus
from rackvet_checks.common.reporter import Reporter
from rackvet_checks.load.running import Tool, load_check, load_probe

STARTED = "rackvet: the container has started"
SHOW_HOOK = on_node("nvidia-container-cli info")
HOW_TO_GET = "install it, or name another launcher"
# What the launchers say when the GPU hook fails, as opposed to a pull or a permission.
_NO_GPU_HOOK = re.compile(r"nvidia-container|could not select device driver|CDI device")
_SET_UP = "Check the NVIDIA Container Toolkit, and restart Docker or containerd on the drained node."


@dataclass(frozen=True)
class Container:
    started: bool
    uuids: frozenset[str]
    last_words: str


def parse_container(evidence: Evidence) -> Container:
    uuids = re.findall(r"^GPU \d+: .*\(UUID: (GPU-[\w-]+)\)", evidence.stdout, re.MULTILINE)
    said = " ".join(evidence.stderr.split())[-300:]
    return Container(STARTED in evidence.stdout.splitlines(), frozenset(uuids), said)


def container_probe(image: str | None, command: str, launcher: str) -> Probe[Container] | None:
    if not image:
        return None
    words = [*shlex.split(launcher), image, "sh", "-c", f"echo; echo {STARTED}; nvidia-smi -L\n{command}"]
    return load_probe(
        "container-gpu", shlex.join(words), parse_container, timeout=1800, variant=image, tools=(words[0],)
    )


@load_check("container.gpu", container_probe, HOW_TO_GET)
def container_gpu(
    node: NodeView,
    *,
    image: Annotated[str, Field(pattern=r"^([^-\s].*)?$")] | None = None,
    command: str = "true",
    launcher: Tool = "docker run --rm --init --gpus all",
    must_run: bool = False,
) -> Outcomes:
    """The site's container image starts, sees every GPU and runs its command.

    On an idle node, `launcher` (such as `enroot start` or `apptainer exec --nv`) starts `image`, which lists its GPUs
    and runs the shell `command`. It fails if the launcher cannot pass on the GPUs [no-gpu-hook], if a GPU is not seen
    [gpu-unseen], or if the command fails or hangs [command-failed]. An image that cannot be pulled, or a launcher that
    this login may not use, is unknown [not-started]. A missing launcher is skipped, unless `must_run` is set.
    """
    probe = container_probe(image, command, launcher)
    if not probe:
        yield skip("no image is named")
        return
    evidence = node.evidence(probe)
    container = parse_container(evidence)  # once it has started, exit status 127 is the command's own
    report = Reporter(Action.FIX_CONFIG, observed=container.last_words or None, command=SHOW_HOOK)
    if not container.started:
        node.read(probe)  # raises if the launcher is missing
        if not _NO_GPU_HOOK.search(evidence.stderr):
            why = "it timed out" if evidence.timed_out else container.last_words
            advice = "Check that this login can pull and run the image."
            raise Blind(f"the container did not start: {why}", advice, code="not-started")
        yield report.fail("no-gpu-hook", "a container cannot be given the GPUs", _SET_UP)
        return

    gpus = read_gpus(node)
    unseen = [gpu for gpu in gpus if gpu.uuid not in container.uuids]
    for gpu in unseen:
        summary, advice = "the container does not see the GPU", f"Check NVIDIA_VISIBLE_DEVICES in the image. {_SET_UP}"
        yield fail(summary, code="gpu-unseen", action=Action.FIX_CONFIG, advice=advice, **about(gpu))
    if evidence.exit_status != 0 and not unseen:
        summary = f"the container's command {'hung' if evidence.timed_out else 'failed'}"
        advice = "If it fails on every node, suspect the image or the command: its CUDA may be too new, say."
        yield report.fail("command-failed", summary, advice, action=Action.CHECK_APPLICATION)
    yield ok(f"{image} sees {len(gpus)} GPUs and runs its command")
