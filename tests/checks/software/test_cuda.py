import pytest
from pydantic import ValidationError

from rackvet_checks.software.cuda import TOOLKITS, alignment
from rackvet_checks.software.cuda_support import Support, support
from tests.support.judging import collect, judge, only, step, view
from tests.support.required import capture, capture_path


def run(driver, *lines, **params):
    module = f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}\n" if driver else "not loaded\n"
    return only(
        judge(alignment, view({"nvidia-module": module, "cuda-toolkits": "\n".join([*lines, "end"])}), **params)
    )


@pytest.mark.parametrize(
    ("cuda", "driver", "expected"),
    [
        ("12.8.1", "570.124.06", Support.FULL),
        ("12.8", "570.26", Support.FULL),
        ("11.8", "615.71.09", Support.FULL),
        ("10.2", "535.104.05", Support.FULL),
        ("12", "535.104.05", Support.FULL),
        ("12.8", "535.104.05", Support.MINOR),
        ("12.10", "575.57.08", Support.MINOR),
        ("12.0", "520.61.05", Support.TOO_NEW),
        ("13.0", "575.57.08", Support.TOO_NEW),
        ("14.0", "615.71.09", Support.UNLISTED),
    ],
)
def test_support(cuda, driver, expected):
    assert support(cuda, driver) is expected


@pytest.mark.parametrize(
    ("lines", "params", "status"),
    [
        ([], {}, "pass"),
        ([], {"cuda": "12.9"}, "pass"),
        ([], {"cuda": "13.0"}, "fail"),
        ([], {"cuda": "14.0"}, "unknown"),
        ([], {"min_driver": "570.26"}, "pass"),
        ([], {"min_driver": "570.124"}, "fail"),
        (["toolkit cuda-13.0 13.0.1"], {}, "fail"),
        (["toolkit cuda 13.0.1", "compat cuda 580.65.06"], {}, "warn"),
        (["toolkit cuda 13.0.1", "compat cuda-12.9 575.57.08"], {}, "fail"),
        (["toolkit cuda 12.8.1", "toolkit cuda-13.0 13.0.1"], {}, "warn"),
        (["toolkit cuda "], {}, "unknown"),
    ],
)
def test_verdicts(lines, params, status):
    assert run("570.86.15", *lines, **params).status == status


def test_no_loaded_driver_is_unknown():
    assert run(None).status == "unknown"


def test_a_version_written_as_a_number_is_refused():
    with pytest.raises(ValidationError, match="quotes"):
        step(alignment, cuda=12.10)


def test_the_probe_reads_version_json_nvcc_and_compat(sim_node):
    node = sim_node()
    node.file("/usr/local/cuda-13.0/compat/libcuda.so.580.65.06", "")
    node.tool("nvcc", f"cat '{capture_path('versions/nvcc-12.6.txt')}'")
    node.write()
    (node.sysroot / "usr/local/cuda-12.6").mkdir()
    (node.sysroot / "usr/local/cuda-12.6/bin").symlink_to(node.bin)
    found = collect(alignment, node).read(TOOLKITS)
    assert (found.versions, found.default, found.compat) == (("12.6", "12.8.1"), "12.8.1", ("580.65.06",))


def test_the_captured_module_runs_the_newest_toolkit():
    node = view({"nvidia-module": capture("versions/proc-driver-version-open-615.txt"), "cuda-toolkits": "end\n"})
    assert only(judge(alignment, node, cuda="13.4")).summary == "CUDA 13.4 for jobs: fully supported"
