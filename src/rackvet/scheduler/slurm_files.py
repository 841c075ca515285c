"""Where a Slurm job prints."""

import glob
import re


def output_globs(record: str) -> tuple[str, ...]:
    """From one job of `scontrol show job`. Some releases fill in only a few of the patterns of `sbatch --output`."""

    def field(pattern: str) -> str:
        found = re.search(pattern, record, re.MULTILINE)
        return found[1] if found else ""

    number = field(r"^JobId=(\d+)")
    values = {
        "j": number,
        "J": number,
        "A": field(r"^JobId=\d+ ArrayJobId=(\d+)") or number,
        "a": field(r"^JobId=\d+ ArrayJobId=\d+ ArrayTaskId=(\d+)"),
        "x": field(r"^JobId=.*? JobName=(.*)"),
        "u": field(r"^ +UserId=([^(\s]+)"),
        "N": field(r"^ +BatchHost=(\S+)"),
        "%": "%",
    }

    def filled(found: re.Match[str]) -> str:
        value = values.get(found[2], "")
        return glob.escape(value.zfill(int(found[1] or 0)) if value.isdigit() else value) or "*"

    paths = (field(rf"^ +{key}=(/.*)") for key in ("StdOut", "StdErr"))
    wanted = (path for path in paths if path and not path.startswith("/dev/null"))
    return tuple(dict.fromkeys(re.sub(r"%(\d?)([A-Za-z%])", filled, glob.escape(path)) for path in wanted))
