import pytest

from rackvet.api import Evidence
from rackvet_checks.nvlink.fabric import fabric
from rackvet_checks.nvlink.links import links
from rackvet_checks.sources.nvidia_smi import NVIDIA_SMI
from tests.support.judging import collect, judge, only, statuses, view
from tests.support.required import capture


def listing(*gpus, name="NVIDIA H100 80GB HBM3"):
    """Each GPU is a list of its links' speeds, or the sentence printed in their place."""
    lines = []
    for index, gpu in enumerate(gpus):
        lines.append(f"GPU {index}: {name} (UUID: GPU-{index})")
        texts = [f"{speed} GB/s" if speed else "<inactive>" for speed in gpu]
        lines += [gpu] if isinstance(gpu, str) else [f"\t Link {link}: {text}" for link, text in enumerate(texts)]
    return "\n".join(lines) + "\n"


def judge_links(text, **context):
    return judge(links, view({"nvlink-status": text}, **context))


FULL = [26.562] * 18
DEAD = "NVML: Unable to retrieve Nvlink information as all links are inActive"


def test_inactive_links_are_named():
    result = only(judge_links(listing(FULL, [0, *FULL[2:], 0])))
    assert (result.subject, result.summary) == ("GPU 1", "16 of 18 NVLinks are up (inactive: 0, 17)")


def test_speed_is_held_to_a_floor_not_to_equality():
    assert statuses(judge_links(listing(*[[50] * 18, [53.125] * 18] * 4), profile="dgx-b200")) == {"pass"}
    slow = only(judge_links(listing(*[FULL] * 7, [20, *FULL[1:]]), profile="dgx-h100"))
    assert (slow.status, slow.subject, slow.observed, slow.expected) == ("fail", "GPU 7", 20, 25)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (listing(*[FULL[:12] + [0] * 6] * 2, name="NVIDIA H100 PCIe"), "pass"),
        (listing(DEAD, DEAD, name="NVIDIA A100-PCIE-40GB"), "skip"),
        (listing(FULL[:12], DEAD, name="NVIDIA A100-PCIE-40GB"), "warn"),
        (listing(DEAD), "skip"),
        (listing(DEAD, DEAD), "fail"),
    ],
)
def test_only_gpus_with_wired_links_fail_on_the_generic_profile(text, status):
    assert statuses(judge_links(text)) == {status}


def test_a_card_with_no_nvlink_is_skipped():
    node = view({"nvlink-status": "", "nvidia-smi": capture("nvidia-smi-xml/t4-1gpu-595.xml")})
    assert statuses(judge(links, node)) == {"skip"}


def test_links_that_are_off_under_mig_are_no_fault(sim_node):
    smi = collect(fabric, sim_node("mig-left-on")).evidence(NVIDIA_SMI)
    node = view({"nvlink-status": listing(*[FULL] * 3, DEAD, *[FULL] * 4), "nvidia-smi": smi}, profile="dgx-h100")
    assert statuses(judge(links, node)) == {"pass"}


def test_unlisted_links_are_a_cut_in_a_file_and_a_fault_on_a_node():
    text = listing(FULL, FULL[:9])
    assert statuses(judge_links(text)) == {"unknown"}
    assert statuses(judge_links(text, now=1.0)) == {"fail"}


@pytest.mark.parametrize(("uptime", "status"), [(120, "warn"), (601, "fail"), (None, "fail")])
def test_links_get_time_to_train_after_a_boot(uptime, status):
    assert statuses(judge_links(listing(DEAD, DEAD), uptime=uptime)) == {status}


def test_a_failing_nvidia_smi_is_quoted():
    result = only(judge_links(Evidence("", "Failed to initialize NVML\n", exit_status=18)))
    assert (result.status, result.summary) == ("unknown", "nvidia-smi exited with 18: Failed to initialize NVML")


def judge_fabric(*gpus, **context):
    usual = {"state": "Completed", "status": "Success", "cliqueId": "1", "health": ""}
    fabrics = ("".join(f"<{tag}>{text}</{tag}>" for tag, text in (usual | gpu).items()) for gpu in gpus)
    body = "".join(f'<gpu id="0000:0{n}:00.0"><fabric>{text}</fabric></gpu>' for n, text in enumerate(fabrics))
    return only(judge(fabric, view({"nvidia-smi": f"<nvidia_smi_log>{body}</nvidia_smi_log>"}, **context)))


@pytest.mark.parametrize(
    ("second_gpu", "context", "status", "action"),
    [
        ({}, {}, "pass", None),
        ({"status": "Insufficient Resources"}, {}, "fail", "restart-service"),
        ({"state": "In Progress", "status": "N/A"}, {"uptime": 9000}, "fail", "restart-service"),
        ({"state": "In Progress", "status": "N/A"}, {"uptime": 90}, "warn", "watch"),
        ({"state": "In Progress", "status": "N/A"}, {"profile": "gb200"}, "fail", "check-fabric"),
        ({"health": "<summary>Limited Capacity</summary>"}, {}, "warn", "check-fabric"),
        ({"health": "<bandwidth>Degraded</bandwidth>"}, {}, "warn", "check-fabric"),
        ({"health": "<route_unhealthy>True</route_unhealthy>"}, {}, "fail", "check-fabric"),
        ({"cliqueId": "2"}, {}, "warn", "check-fabric"),
        ({"state": "Unknown Error", "status": "N/A"}, {}, "unknown", "fix-config"),
    ],
)
def test_fabric_states(second_gpu, context, status, action):
    result = judge_fabric({}, second_gpu, **context)
    assert (result.status, result.action) == (status, action)


def test_no_fabric_state_where_the_profile_has_one_is_unknown():
    assert judge_fabric({"state": "N/A", "status": "N/A"}, profile="dgx-h100").status == "unknown"
