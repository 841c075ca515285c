"""What `rackvet inspect` spends on a large bug report and on a decompression bomb.

Run it with `python benchmarks/tickets.py`. The ratios are to inspecting one line.
"""

import gzip
import sysconfig
import tempfile
from pathlib import Path
from random import Random

from measure import measure, print_table

PROGRAM = str(Path(sysconfig.get_path("scripts")) / "rackvet")
RULE = "_" * 44
XID = "[  912.100000] NVRM: Xid (PCI:0000:5c:00): 79, GPU has fallen off the bus.\n"


def bug_report():
    """50 MB in 500 sections, most of it dumps that no check reads."""
    random = Random(0)
    dumps = (f"*** /proc/dump{n}\n{random.randbytes(50_000).hex(chr(10), 40)}\n" for n in range(500))
    return b"".join(gzip.compress(f"{RULE}\n\n{part}".encode(), 1) for part in (*dumps, f"dmesg:\n\n{XID}"))


def main():
    cases = {
        "one line": (XID.encode(), 1),
        "a bug report of 50 MB": (bug_report(), 1),
        "a bomb of 8 GB, refused": (gzip.compress(b"0" * 2**24) * 512, 2),
    }
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, (content, status) in cases.items():
            Path(folder, "given").write_bytes(content)
            costs[name] = measure(PROGRAM, "inspect", f"{folder}/given", status=status)
    least = costs["one line"].cpu
    rows = [
        (name, f"{cost.cpu:.1f}", f"{cost.cpu / least:.1f}", f"{cost.megabytes:.0f}") for name, cost in costs.items()
    ]
    print_table(("Input", "CPU s", "Ratio", "MB"), rows)


if __name__ == "__main__":
    main()
