"""Guests, unbridged cards and mixed models are healthy, and their like on a board that should be whole is not."""

from pathlib import Path

import pytest

from rackvet.api import Evidence
from rackvet.testing import run_check
from rackvet_checks.nvlink.errors import errors
from rackvet_checks.nvlink.fabric import fabric
from rackvet_checks.nvlink.links import links
from rackvet_checks.nvlink.topology import topology
from tests.checks.nvlink.test_links import DEAD, FULL, listing
from tests.checks.nvlink.test_topology import matrix
from tests.support.h200 import IDLE
from tests.support.smi import report

CASES = Path(__file__).parents[2] / "data" / "cases"
NO_SUPPORT = "Device does not have or support Nvlink"
WARNING = "WARNING: infoROM is corrupted at gpu 0000:1B:00.0\n"
A100, BRIDGED = "NVIDIA A100-PCIE-40GB", [25] * 12
GUEST = {"fabric": "N/A", "gpu_virtualization_mode/virtualization_mode": "Pass-Through"}
DISPLAY_CARD = {"fabric": "N/A", "product_name": "NVIDIA T1000"}


def gpus(count, changes):
    return report(changes, gpus=count, on=range(count))


@pytest.mark.parametrize("check", [links, errors], ids=["links", "errors"])
@pytest.mark.parametrize(
    "text", ["", WARNING, listing([], name="NVIDIA H200"), listing(NO_SUPPORT, name="NVIDIA H200")]
)
def test_no_link_in_view_is_a_skip_unless_links_are_due(check, text):
    def verdict(smi, profile="generic"):
        found = run_check(check, {check.probes[0].name: text, "nvidia-smi": smi}, profile=profile)
        return found.status, found.codes

    assert verdict(IDLE) == verdict(gpus(2, GUEST)) == ("skip", [])
    assert verdict(IDLE, "dgx-h200") == ("unknown", ["none-in-view"])
    assert verdict(report()) == ("unknown", ["none-in-view"])  # these GPUs have joined a fabric
    assert verdict("")[0] == "unknown"


@pytest.mark.parametrize(
    ("count", "changes", "status"), [(2, GUEST, "skip"), (8, GUEST, "fail"), (2, {"fabric": "N/A"}, "fail")]
)
def test_only_a_guest_with_part_of_a_board_may_have_every_link_down(count, changes, status):
    output = {"nvlink-status": listing(*[DEAD] * count), "nvidia-smi": gpus(count, changes)}
    assert run_check(links, output).status == status


@pytest.mark.parametrize(
    ("cards", "codes"),
    [
        ((DEAD, BRIDGED, BRIDGED), []),
        (([0] * 12, BRIDGED, BRIDGED), []),
        ((DEAD, BRIDGED, [0, *BRIDGED[1:]]), ["links-down"]),
        ((DEAD, DEAD, BRIDGED, BRIDGED), ["links-down"] * 2),
    ],
)
def test_the_odd_card_has_no_bridge(cards, codes):
    assert run_check(links, listing(*cards, name=A100)).codes == codes


@pytest.mark.parametrize("other", [[], NO_SUPPORT, DEAD, [14.062] * 4])
def test_each_model_is_compared_with_its_own(other):
    text = listing(BRIDGED, BRIDGED, other, other, name=A100)
    for index in (2, 3):
        text = text.replace(f"GPU {index}: {A100}", f"GPU {index}: NVIDIA RTX A6000")
    assert run_check(links, text).status == "pass"


@pytest.mark.parametrize(
    ("output", "status"),
    [
        (Evidence("", listing(NO_SUPPORT), exit_status=3), "skip"),
        (Evidence("", "garbage\n"), "unknown"),
        (Evidence("", exit_status=None, timed_out=True), "unknown"),
    ],
)
def test_a_card_is_skipped_only_on_evidence(output, status):
    assert run_check(links, {"nvlink-status": output, "nvidia-smi": gpus(1, DISPLAY_CARD)}).status == status


def test_a_board_with_one_silent_gpu_does_not_pass():
    assert run_check(links, listing(FULL, [], FULL)).status == "unknown"
    assert run_check(links, listing(FULL, NO_SUPPORT, FULL)).status == "fail"


def test_a_shortened_listing_still_shows_its_fault():
    (result,) = run_check(links, (CASES / "nvlink-shortened.txt").read_text()).results
    assert (result.status, result.component.index, result.observed) == ("fail", 5, 4)


def test_an_unbridged_third_card_passes():
    assert run_check(topology, (CASES / "topo-third-card-unbridged.txt").read_text()).status == "pass"


def test_one_of_seven_gpus_of_a_board_is_no_spare_card():
    cut_off = matrix(7, "NV18", {(0, peer): "SYS" for peer in range(1, 7)})
    assert run_check(topology, cut_off).codes == ["short-path"]
    assert run_check(topology, {"nvidia-topo": cut_off, "nvidia-smi": report(gpus=7)}).codes == ["short-path"]


def test_a_display_card_is_no_part_of_the_board():
    smi, paths = report(DISPLAY_CARD, gpus=5), matrix(5, "NV18", {(0, peer): "SYS" for peer in range(1, 5)})
    assert run_check(topology, {"nvidia-topo": paths, "nvidia-smi": smi}).status == "pass"
    assert run_check(fabric, smi).status == "pass"


@pytest.mark.parametrize(
    ("check", "text", "status"),
    [
        (links, listing(FULL, FULL), "pass"),
        (links, listing(FULL, [0, *FULL[1:]]), "fail"),
        (links, listing(FULL, DEAD), "fail"),
        (topology, matrix(4, "NV18"), "pass"),
        (topology, matrix(4, "NV18", {(1, 2): "SYS"}), "fail"),
    ],
)
def test_a_warning_on_any_line_changes_nothing(check, text, status):
    lines = text.splitlines(keepends=True)
    for place in range(len(lines) + 1):
        assert run_check(check, "".join([*lines[:place], WARNING, *lines[place:]])).status == status
