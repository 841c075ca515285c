import pytest

from rackvet_checks.nvlink.matrix import TOPOLOGY
from rackvet_checks.nvlink.topology import topology
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.required import capture

CAPTURES = {  # a profile that fits, and the summary
    "a100-8gpu-nv12.txt": ("dgx-a100", "NV12 between all GPUs"),
    "gb300-4gpu-nic-legend.txt": ("gb200", "NV18 between all GPUs"),
    "h100-8gpu-nv18.txt": ("dgx-h100", "NV18 between all GPUs"),
    "h200-1gpu-590.txt": ("generic", "one GPU, with no peer to reach"),
    "v100-8gpu-cube-mesh.txt": ("generic", "every GPU has as many NVLinks as the others"),
}


def matrix(gpus, usual, odd=None):
    names, odd = [f"GPU{n}" for n in range(gpus)], odd or {}
    rows = [["", *names, "CPU Affinity"]]
    for a in range(gpus):
        cells = [" X " if a == b else odd.get((min(a, b), max(a, b)), usual) for b in range(gpus)]
        rows.append([names[a], *cells, "0-7"])
    return "".join("\t".join(row) + "\n" for row in rows)


def run(text, **context):
    return judge(topology, view({"nvidia-topo": text}, **context))


@pytest.mark.parametrize("name", CAPTURES)
def test_captures(name):
    profile, summary = CAPTURES[name]
    for either in (profile, "generic"):
        result = only(run(capture(f"nvidia-smi-topo/{name}"), profile=either))
        assert (result.status, result.summary) == ("pass", summary)


@pytest.mark.parametrize("profile", ["dgx-h100", "generic"])
def test_one_cut_off_gpu_does_not_blame_its_peers(sim_node, profile):
    result = only(judge(topology, collect(topology, sim_node("nvlink-unrouted", profile=profile))))
    assert (result.status, result.subject, result.expected) == ("fail", "GPU 3", "NV18")


def test_one_bad_pair_is_named_as_a_pair():
    assert only(run(matrix(8, "NV18", {(2, 5): "NV9"}))).subject == "GPU 2 to GPU 5"


def test_a_profile_catches_a_matrix_that_is_wrong_throughout():
    assert statuses(run(matrix(8, "SYS"), profile="dgx-h100")) == {"fail"}
    assert statuses(run(matrix(8, "SYS"), profile="dgx-h100", uptime=60)) == {"warn"}
    assert statuses(run(matrix(8, "SYS"))) == {"skip"}


def test_bridged_pairs_pass_until_a_bridge_is_lost():
    assert statuses(run(matrix(4, "SYS", {(0, 1): "NV12", (2, 3): "NV12"}))) == {"pass"}
    results = run(matrix(4, "SYS", {(0, 1): "NV12"}))
    assert [(result.status, result.subject) for result in results] == [("warn", "GPU 2"), ("warn", "GPU 3")]


@pytest.mark.parametrize("profile", ["dgx-h100", "generic"])
def test_a_gpu_with_no_near_hca_warns(sim_node, profile):
    text = collect(topology, sim_node()).evidence(TOPOLOGY).stdout
    result = only(run(text.replace("PXB", "SYS", 1), profile=profile))
    assert (result.status, result.subject) == ("warn", "GPU 0")


def test_a_matrix_pasted_with_spaces_is_read():
    assert statuses(run(matrix(8, "NV18").expandtabs())) == {"pass"}
