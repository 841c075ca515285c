import pytest

from rackvet_checks.software.cuda_libraries import LIBRARIES, libraries
from tests.support.judging import collect, judge, only, view
from tests.support.required import program


def node(*packages, name="node"):
    listing = "".join(f"installed|{package}\n" for package in packages) + "end\n"
    module = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.104.05\n"
    return view({"cuda-libraries": listing, "nvidia-module": module}, name=name)


@pytest.mark.parametrize(
    ("package", "status"),
    [
        ("libnccl2|2.25.1-1+cuda12.8", "pass"),
        ("libnccl|2.27.7-1+cuda13.0", "warn"),
        ("libcudnn8|8.9.7.29-1.cuda12.2", "pass"),
        ("libcudnn9-cuda-13|9.12.0.46-1", "warn"),
        ("libnccl2|2.18.5-1-2", "pass"),
        ("libcudnn9-samples|9.8.0.87-1", "skip"),
    ],
)
def test_a_library_needs_a_driver_for_its_cuda(package, status):
    assert only(judge(libraries, node(package))).status == status


def test_the_odd_version_is_blamed_and_a_node_without_it_is_not():
    versions = {"a": "2.25.1", "b": "2.25.1", "c": "2.21.5"}
    nodes = [node(f"libnccl2|{version}-1+cuda12.4", name=name) for name, version in versions.items()]
    results = judge(libraries, *nodes, node(name="d"))
    assert {result.node: result.status for result in results} == {"a": "pass", "b": "pass", "c": "warn", "d": "skip"}


def test_real_dpkg_query_lists_installed_and_held_packages_only(sim_node):
    sim = sim_node()
    sim.tool("dpkg-query", f'exec {program("dpkg-query")} "$@"')
    sim.write()
    assert collect(libraries, sim).read(LIBRARIES) == {}

    states = {"libnccl2": "hold ok installed", "libcudnn8": "deinstall ok config-files"}
    rest = "Version: 2.25.1-1+cuda12.8\nArchitecture: all\nMaintainer: none\nDescription: none\n\n"
    sim.file("/var/lib/dpkg/status", "".join(f"Package: {name}\nStatus: {s}\n{rest}" for name, s in states.items()))
    sim.write()
    assert collect(libraries, sim).read(LIBRARIES) == {"libnccl2": "2.25.1-1+cuda12.8"}
