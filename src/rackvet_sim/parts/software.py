"""The operating system, CUDA and its libraries, the container tools and a Triton server."""

import json

from rackvet_sim.node import Fault, SimNode

FAULTS = [
    Fault("driver-drift", "the node missed a driver upgrade", "fleet.versions", "warn"),
    Fault("cuda-too-new", "the CUDA toolkit needs a newer driver", "cuda.alignment"),
    Fault("nccl-too-new", "NCCL is built for a CUDA that needs a newer driver", "cuda.libraries", "warn"),
    Fault("dgx-os-old", "the node missed a DGX OS upgrade", "host.os"),
    Fault("container-cli-broken", "the container toolkit cannot load the driver's library", "container.runtime"),
    Fault("triton-not-ready", "Triton failed to load a model", "triton.ready"),
]
DECLARED = {"min_dgx_os": "6.2", "triton_url": "http://localhost:8000"}


def _install_release(node: SimNode) -> None:
    node.file("/proc/sys/kernel/osrelease", "5.15.0-1063-nvidia\n")
    node.file("/etc/os-release", 'PRETTY_NAME="Ubuntu 22.04.5 LTS"\nNAME="Ubuntu"\nVERSION_ID="22.04"\nID=ubuntu\n')
    release = 'DGX_NAME="DGX Server"\nDGX_SWBUILD_DATE="2023-08-09"\nDGX_SWBUILD_VERSION="6.1.0"\n'
    release += f'DGX_SERIAL_NUMBER="1660000{node.number:06d}"\n'
    for upgrade in () if node.has("dgx-os-old") else ("6.2.1", "6.3.2"):
        release += f'\nDGX_OTA_VERSION="{upgrade}"\nDGX_OTA_DATE="2025-01-14"\n'
    node.file("/etc/dgx-release", release)


def _install_cuda(node: SimNode) -> None:
    cuda = "13.0" if node.has("cuda-too-new") else "12.8"
    components = {
        "cuda": {"name": "CUDA SDK", "version": f"{cuda}.1"},
        "cuda_nvcc": {"name": "CUDA NVCC", "version": f"{cuda}.93"},
    }
    node.file(f"/usr/local/cuda-{cuda}/version.json", json.dumps(components, indent=3, separators=(",", " : ")))
    node.link("/usr/local/cuda", f"/usr/local/cuda-{cuda}")

    nccl = "2.27.7-1+cuda13.0" if node.has("nccl-too-new") else "2.25.1-1+cuda12.8"
    packages = {"libcudnn9-cuda-12": "9.8.0.87-1", "libnccl-dev": nccl, "libnccl2": nccl}
    node.file("/var/lib/dpkg/status", "")
    node.answer("dpkg-query", "*libcudnn*", "".join(f"installed|{name}|{v}\n" for name, v in packages.items()))


def _install_containers(node: SimNode) -> None:
    node.answer("enroot", "version", "3.5.0\n")
    node.answer("nvidia-ctk", "--version", "NVIDIA Container Toolkit CLI version 1.17.8\n")
    if node.has("smi-hang"):
        node.hang("nvidia-container-cli")
    elif node.has("driver-mismatch") or node.has("container-cli-broken"):
        reason = "nvml error: driver/library version mismatch" if node.has("driver-mismatch") else "load library failed"
        complaint = f"nvidia-container-cli: initialization error: {reason}\n"
        node.answer("nvidia-container-cli", "info", stderr=complaint, status=1)
    else:
        node.answer("nvidia-container-cli", "info", f"NVRM version:   {node.driver}\nCUDA version:   12.8\n")


def install(node: SimNode) -> None:
    _install_release(node)
    _install_cuda(node)
    _install_containers(node)
    node.answer("curl", "*/v2/health/ready", "400\n" if node.has("triton-not-ready") else "200\n")
