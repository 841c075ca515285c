"""NVIDIA's compiler and headers, from its wheels. `make ptx` installs them and runs this, which writes kernels.ptx."""

import os
import re
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
WHEELS = Path(os.environ.get("RACKVET_TEST_CUDA", CHECKOUT / ".venv/cuda")) / "nvidia"
TOOLKIT = WHEELS / "cu13"
SOURCE = CHECKOUT / "plugins/rackvet_checks/load/_payload/kernels.cu"
PTX = SOURCE.with_suffix(".ptx")


def compiled():
    """A driver refuses PTX that is newer than itself. The kernels use nothing newer than ISA 7.0, so it says so."""
    command = [TOOLKIT / "bin/nvcc", "-O3", "-ptx", "-arch=compute_80", SOURCE, "-o", "/dev/stdout"]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    text = re.sub(r"\.ptr( \.global)? \.align \d+ |//.*", "", re.sub(r"(?m)^\.version .*", ".version 7.0", text))
    return "".join(f"{line.rstrip()}\n" for line in text.splitlines() if line.strip())


if __name__ == "__main__":
    PTX.write_text(compiled())
