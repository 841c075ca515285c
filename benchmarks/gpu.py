"""The built-in GPU test beside its yardsticks, on this machine's first GPU, which has to be idle: `make bench-gpu`.

Each figure is a ratio from this one run. It needs cuBLAS, nvbandwidth and gpu-burn; a target whose yardstick is missing
is not measured, and the exit status is then 1, as for one that is missed. With `--record FOLDER` it also keeps the
payload's output, healthy and with a planted bit, as test data.
"""

import argparse
import ctypes
import os
import random
import shutil
import struct
import subprocess
import sys
import time
from ctypes import byref, c_float, c_int, c_void_p
from importlib import import_module
from pathlib import Path
from statistics import median

from rackvet.api import Blind, Evidence
from rackvet_checks.load.gpu_bandwidth import METRICS, parse_nvbandwidth
from rackvet_checks.load.payload import FILES
from rackvet_checks.load.payload_faults import require_whole
from rackvet_checks.load.payload_output import parse_report
from rackvet_checks.load.selftest import STAGES

PAYLOAD = Path(FILES[0].path).parent
DATA_SHEET = {"A100-SXM4-40GB": 1555, "A100-SXM4-80GB": 2039, "H100 80GB HBM3": 3350, "H200": 4800}  # GB/s
SIDE = 8192  # of cuBLAS's matrices
BF16, COMPUTE_32F, DEFAULT_ALGORITHM = 14, 68, -1
# Gives block 77 one wrong input bit in every long bf16 run.
PLANTING = """\
import arithmetic, main
honest = arithmetic.run_unit
arithmetic.run_unit = lambda gpu, unit, rounds, seed=arithmetic.SEED, plant=-1: honest(
    gpu, unit, rounds, seed, 77 if unit == "bf16" and plant < 0 else plant)
main.main()
"""


def output(*command, cwd=None):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=cwd).stdout


def payload(*arguments, start=("main.py",)):
    return output("python3", "-BS", *start, *arguments, cwd=PAYLOAD)


def watts_during(work):
    """The median of the third quarter, when the load has settled and has not yet stopped."""
    query = ["nvidia-smi", "-i", "0", "--query-gpu=power.draw", "--format=csv,noheader,nounits", "-l", "1"]
    with subprocess.Popen(["stdbuf", "-oL", *query], stdout=subprocess.PIPE, text=True) as sampler:
        work()
        sampler.terminate()
        samples = [float(line) for line in sampler.stdout]
    return median(samples[len(samples) // 2 : len(samples) * 3 // 4 + 1])


def cublas_tera_ops(library, seconds):
    """Its sustained rate in bf16, on random operands. This process keeps a context from here on."""
    try:
        cublas = ctypes.CDLL(library)
    except OSError:
        return None
    sys.path.insert(0, str(PAYLOAD))
    gpu, handle = import_module("driver").Gpu(0), c_void_p()
    assert cublas.cublasCreate_v2(byref(handle)) == 0
    block = b"".join(struct.pack("<f", random.gauss(0, 1))[2:] for _ in range(2**20))
    a, b, c = (gpu.allocate(2 * SIDE**2) for _ in range(3))
    for matrix in (a, b):
        gpu.write(matrix, block * (SIDE**2 // 2**20))
    first, second, product = ((c_void_p(matrix), BF16, SIDE) for matrix in (a, b, c))
    one, zero = byref(c_float(1)), byref(c_float(0))
    arguments = (
        handle,
        1,
        0,
        SIDE,
        SIDE,
        SIDE,
        one,
        *first,
        *second,
        zero,
        *product,
        COMPUTE_32F,
        c_int(DEFAULT_ALGORITHM),
    )

    def multiply():
        for _ in range(100):
            assert cublas.cublasGemmEx(*arguments) == 0

    rates, ends = [], time.monotonic() + seconds
    while time.monotonic() < ends:
        rates.append(100 * 2 * SIDE**3 / gpu.timed(multiply) / 1e12)
    return median(rates[len(rates) // 2 :])


def host_copies(tool):
    """From the host, and to it."""
    if not shutil.which(tool):
        return None, None
    tests = list(METRICS)[:2]
    matrices = parse_nvbandwidth(Evidence("", output(tool, "-t", *tests)))
    return [matrices[test][0][0] for test in tests]


def burn_watts(tool, seconds):
    path = shutil.which(tool)
    return path and watts_during(
        lambda: output(Path(path).absolute(), "-tc", str(seconds), cwd=Path(path).resolve().parent)
    )


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cublas", default="libcublas.so.12", help="its name or path")
    parser.add_argument("--nvbandwidth", default="nvbandwidth")
    parser.add_argument("--gpu-burn", default="gpu_burn")
    parser.add_argument("--memory", type=float, metavar="GB/S", help="the data sheet's bandwidth, for another model")
    parser.add_argument("--seconds", type=int, default=40, help="of each soak")
    parser.add_argument("--record", type=Path, metavar="FOLDER")
    return parser.parse_args()


def main():
    options = parse_options()
    os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES="0")
    began = time.monotonic()
    printed = payload("arithmetic", "memory", "copies")
    seconds, report = time.monotonic() - began, parse_report(Evidence("", printed))
    if options.record:
        options.record.mkdir(parents=True, exist_ok=True)
        (options.record / "selftest.jsonl").write_text(printed)
        planted = payload("arithmetic", "memory", "copies", start=("-c", PLANTING))
        (options.record / "selftest-planted-bit.jsonl").write_text(planted)
    require_whole(report, STAGES)
    model, copy = report.devices[0].model, report.host_copy[0]
    from_host, to_host = host_copies(options.nvbandwidth)
    soak = watts_during(lambda: payload("arithmetic", f"--soak={options.seconds}"))
    rows = [  # ours, the yardstick, and the least ratio
        ("10 s against the whole test's seconds", 10, seconds, 1),
        (
            "memory read against the data sheet",
            report.memory[0].read_gb_s,
            options.memory or DATA_SHEET.get(model.removeprefix("NVIDIA ")),
            0.9,
        ),
        ("copy from the host against nvbandwidth", copy.from_host_gb_s, from_host, 0.95),
        ("copy to the host against nvbandwidth", copy.to_host_gb_s, to_host, 0.95),
        ("soak power against gpu-burn", soak, burn_watts(options.gpu_burn, options.seconds), 0.97),
        (
            "bf16 rate against cuBLAS",
            report.arithmetic[0].tera_ops,
            cublas_tera_ops(options.cublas, options.seconds / 2),
            0.85,
        ),
    ]
    print(model)
    for name, ours, theirs, least in rows:
        ratio = f"{ours:,.1f} / {theirs:,.1f} = {ours / theirs:.2f}" if theirs else "not measured"
        print(f"{name:40} {ratio:28} target {least}")
    return int(not all(theirs and ours / theirs >= least for _, ours, theirs, least in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Blind as blind:
        sys.exit(f"{blind}. {blind.advice}")
