"""A simulated node's python3, for the GPU test: `python3.py DESCRIPTION SCRIPT ARGUMENT...`.

It runs the script unchanged, but ctypes finds the stand-ins in place of NVIDIA's libraries, and never real ones.
"""

import ctypes
import json
import runpy
import sys
from functools import cache
from pathlib import Path
from typing import Any

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[2]))

from rackvet_sim.cuda.libcuda import Cuda
from rackvet_sim.cuda.libnccl import Nccl
from rackvet_sim.cuda.library import Exports


def run(description: str, script: str, *arguments: str) -> None:
    node, real = json.loads(Path(description).read_bytes()), ctypes.CDLL
    cuda = cache(lambda: Cuda(node))

    def load(name: str | None) -> Any:
        if name is None:
            return real(None)
        if name not in node["libraries"]:
            raise OSError(f"{name}: cannot open shared object file: No such file or directory")
        return Exports(cuda() if name.startswith("libcuda") else Nccl(cuda()))

    vars(ctypes)["CDLL"] = load
    sys.argv[:] = [script, *arguments]
    sys.path.insert(0, str(Path(script).parent))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    run(*sys.argv[1:])
