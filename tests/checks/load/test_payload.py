"""The payload against NVIDIA's own compiler, assembler, headers and libnccl. None of that needs a GPU."""

import ctypes
import re
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest

from rackvet.config.plugins import load_checks
from rackvet_checks.load import payload_output, payload_trouble
from rackvet_checks.load.selftest import selftest
from tests.support import ptx
from tests.support.judging import judge, only, view
from tests.support.payload import FOLDER
from tests.support.required import CHECKOUT, absent, program

slow = pytest.mark.slow
MODULES = [path.stem for path in FOLDER.glob("*.py")]
HEADERS = ("cu13/include/cuda.h", "nccl/include/nccl.h")


@pytest.fixture
def modules(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield SimpleNamespace(**{name: import_module(name) for name in MODULES})
    for name in MODULES:
        del sys.modules[name]


def from_wheel(name):
    path = ptx.WHEELS / name
    return path if path.exists() else absent("NVIDIA's wheels are not installed: make .venv/cuda/installed")


def build(folder, source):
    """A shared library, compiled against NVIDIA's headers."""
    includes = [f"-I{from_wheel(header).parent}" for header in HEADERS]
    command = [program("g++"), "-shared", "-fPIC", "-w", *includes, "-xc++", "-", "-o", folder / "library.so"]
    subprocess.run(
        command, input=f"#include <cuda.h>\n#include <nccl.h>\n#include <string.h>\n{source}", text=True, check=True
    )
    return str(folder / "library.so")


def test_plugin_discovery_imports_none_of_it():
    assert "gpu.selftest" in load_checks(None)
    assert [name for name in sys.modules if "._payload" in name] == []


def test_the_check_expects_every_unit_that_the_payload_and_the_ptx_have(modules):
    kernels = re.findall(r"\.entry (\w+)", ptx.PTX.read_text())
    assert [*payload_output.UNITS] == [*modules.arithmetic.UNITS] == [k for k in kernels if k not in ("fill", "verify")]


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 7, 8, 72, 4096])
def test_the_ranks_parts_add_up_to_the_pattern_and_none_can_be_left_out(modules, ranks):
    def pattern(seed):
        return seed * 0x9E3779B1 % 2**32

    parts = [modules.collective.contribution(rank, ranks) for rank in range(ranks)]
    words = [bits if seed is None else pattern(seed) ^ bits for seed, bits in parts]
    assert (sum(words) % 2**32, all(words)) == (pattern(modules.arithmetic.SEED), True)


@slow
def test_the_ptx_is_that_of_the_source():
    from_wheel("cu13/bin/nvcc")
    assert ptx.compiled() == ptx.PTX.read_text(), "run `make ptx`"


@slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100", "sm_103"])
def test_the_ptx_assembles_with_nothing_spilled(architecture):
    command = [from_wheel("cu13/bin/ptxas"), "-v", f"-arch={architecture}", ptx.PTX, "-o", "/dev/null"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"(\d+) bytes spill stores", said) == ["0"] * (len(payload_output.UNITS) + 2)


@slow
def test_every_call_reaches_a_function_of_nvidias_prototype_with_every_bit(modules, tmp_path):
    """The headers themselves turn cuMemAlloc into cuMemAlloc_v2, and refuse a definition of another type."""
    signatures = modules.driver.SIGNATURES | modules.collective.SIGNATURES
    headers = "".join(from_wheel(header).read_text() for header in HEADERS)
    source = 'extern "C" { char seen[512]; int size; }\n#undef cuEventElapsedTime\n'  # its _v2 needs CUDA 12.8
    for name in signatures:
        plain = name.removesuffix("_v2")
        kind, listed = re.search(
            rf"^(CUresult|ncclResult_t|const char\*) +(?:CUDAAPI )?{plain}\((.*?)\);", headers, re.M | re.S
        ).groups()
        words = [re.findall(r"\w+", parameter)[-1] for parameter in listed.split(",") if parameter != "void"]
        notes = "".join(f"memcpy(seen + size, &{word}, sizeof {word}); size += sizeof {word}; " for word in words)
        source += f'extern "C" {kind} {plain}({listed}) {{ size = 0; {notes}return ({kind})0; }}\n'
    library = modules.driver.Library(build(tmp_path, source), signatures)
    for name, kinds in signatures.items():
        given = [kind.from_buffer_copy(bytes(range(n + 1, n + 129))) for n, kind in enumerate(kinds)]
        library.call(name, *(getattr(argument, "value", argument) for argument in given))
        size = ctypes.c_int.in_dll(library.loaded, "size").value
        assert (ctypes.c_char * size).in_dll(library.loaded, "seen").raw == b"".join(map(bytes, given)), name


@slow
def test_every_constant_is_nvidias(modules, tmp_path):
    driver, collective, attribute = modules.driver, modules.collective, "CU_DEVICE_ATTRIBUTE_"
    ours = {
        f"{attribute}MULTIPROCESSOR_COUNT": driver.SM_COUNT,
        f"{attribute}INTEGRATED": driver.INTEGRATED,
        f"{attribute}COMPUTE_CAPABILITY_MAJOR": driver.CAPABILITY,
        f"{attribute}MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": driver.SHARED_BYTES,
        "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": driver.MAX_DYNAMIC_SHARED,
        "CU_CTX_SCHED_BLOCKING_SYNC": driver.BLOCKING_SYNC,
        "CU_STREAM_NON_BLOCKING": driver.NON_BLOCKING,
        "CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS": driver.LAZY_PEER_ACCESS,
        "ncclUint32": collective.UINT32,
        "ncclSum": collective.SUM,
        **{f"CUDA_ERROR_{status.name}": status.value for status in payload_trouble.Status},
    }
    library = ctypes.CDLL(build(tmp_path, f"int theirs[] = {{{', '.join(ours)}}};"))
    assert dict(zip(ours, (ctypes.c_int * len(ours)).in_dll(library, "theirs"), strict=True)) == ours


@slow
def test_the_whole_payload_runs_on_the_oldest_python_with_a_compiled_library(tmp_path):
    python = ptx.WHEELS.parents[1] / "oldest-python/bin/python3.8"
    if not python.exists():
        absent("Python 3.8 is not installed; see .ci/install-servers")
    library = build(tmp_path, (CHECKOUT / "tests/data/stand_in_cuda.cc").read_text())
    (tmp_path / "libcuda.so.1").symlink_to(library)
    stages = ["arithmetic", "memory", "copies", "all-reduce", "--soak=1", f"--libnccl={library}"]
    command = [python, "-BS", FOLDER / "main.py", *stages]
    printed = subprocess.check_output(command, env={"LD_LIBRARY_PATH": str(tmp_path)}, text=True)
    result = only(judge(selftest, view({"gpu-selftest:1s": printed}), duration=1))
    assert (result.summary, result.observed) == (
        "no error was seen on 2 GPUs",
        "8 SMs and 10 GiB, soaked for 1 s; nvidia-smi gave no samples",
    )
    assert (printed.count('"stage": "all-reduce"'), printed.count("NCCL WARN through")) == (2, 1)


@slow
def test_the_real_libnccl_is_found():
    library = from_wheel("nccl/lib/libnccl.so.2")
    command = [sys.executable, "-BS", FOLDER / "main.py", "find-nccl", f"--libnccl={library}"]
    assert re.fullmatch(r'\{"stage": "libnccl", "version": \d{5}\}\n', subprocess.check_output(command, text=True))
