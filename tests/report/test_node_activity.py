from dataclasses import replace

import pytest

from rackvet.model.result import CommonCause
from rackvet.model.scheduling import ClusterState, NodeState, SchedulerJob
from rackvet.report.json_report import report_of
from rackvet.report.node_activity import exclude_option
from rackvet.store.bundle import only_nodes
from tests.support.reports import HOSTILE, mixed, problem, recording_of, rendered

FOR_PEOPLE = ("text", "markdown", "html")
JOB = SchedulerJob("4711", "FAILED", ("dgx01", "dgx02"), 60, 120)
DRAINED = NodeState("IDLE+DRAIN", False, True, reason="fan swap", by="root", since=0)
STATES = {
    "dgx01": NodeState("IDLE"),
    "dgx02": DRAINED,
    "dgx03": NodeState("MIXED", busy=True, jobs=("4711",)),
    "dgx04": replace(DRAINED, busy=True),
    "dgx05": NodeState("DOWN", False),
}


@pytest.mark.parametrize("format_name", FOR_PEOPLE)
def test_a_report_says_what_each_node_was_doing(format_name):
    text = rendered(mixed(cluster=ClusterState("slurm", STATES), job=JOB), format_name)
    assert "Slurm: 1 busy, 1 idle, 1 unlisted, 1 down, 1 draining, 1 drained; job 4711 is FAILED" in text
    assert "drained by root since 1970-01-01T00:00:00Z: fan swap" in text
    assert "scheduler: busy" in text
    assert "--exclude=dgx[03,05]" in text


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FOR_PEOPLE)
def test_a_scheduler_s_words_stay_text(format_name):
    state = replace(DRAINED, reason=HOSTILE, by=HOSTILE)
    for cluster in (ClusterState("slurm", {"dgx01": state}), ClusterState("slurm", problem=HOSTILE)):
        text = rendered(mixed(cluster=cluster), format_name)
        assert "calc" in text
        assert "\x1b" not in text
        assert format_name == "text" or "<img" not in text


def test_many_different_reasons_are_cut_short():
    states = {f"dgx{n:02}": replace(DRAINED, reason=f"ticket {n}") for n in range(1, 31)}
    text = rendered(recording_of(nodes=30, cluster=ClusterState("slurm", states)), "text")
    assert (text.count("ticket"), "dgx[21-30] out of service too" in text) == (20, True)


def test_exclude_is_for_a_slurm_job_or_a_preflight_with_unfit_nodes():
    def exclude(recording, **changes):
        return report_of(replace(recording.run, **changes))["exclude"]

    assert exclude(mixed(), runbook="preflight") == exclude(mixed(), job=JOB) == "--exclude=dgx[03,05]"
    assert exclude(mixed()) is None
    assert exclude(recording_of(), job=JOB) is None
    assert exclude(mixed(), job=JOB, cluster=ClusterState("kubernetes")) is None
    cause = CommonCause("no subnet manager", "check-fabric", "", 2)
    everywhere = [problem(node, "ib.ports", "down", common_cause=cause) for node in (None, "dgx01", "dgx02")]
    assert exclude(recording_of(*everywhere), job=JOB) is None


def test_a_range_inside_a_name_is_written_out():
    assert exclude_option(["a10-ib", "a9-ib"]) == "--exclude=a9-ib,a10-ib"


def test_a_bundle_of_some_nodes_holds_only_their_states():
    assert list(only_nodes(mixed(cluster=ClusterState("slurm", STATES)), ["dgx03"]).run.cluster.nodes) == ["dgx03"]
