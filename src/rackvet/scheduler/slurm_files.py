"""Where a Slurm job prints."""

import glob
import posixpath
import re
from collections.abc import Iterable, Mapping

# sacct has StdOut and StdErr from Slurm 24.05, and refuses them before.
ACCOUNTED = ("JobIDRaw,UID,JobID,User,JobName,WorkDir,StdOut,StdErr", "JobIDRaw,UID,JobID,User,JobName,WorkDir")


def output_globs(record: str) -> tuple[str, ...]:
    """From one job of `scontrol show job`. Some releases fill in only a few of the patterns of `sbatch --output`."""

    def field(pattern: str) -> str:
        found = re.search(pattern, record, re.MULTILINE)
        return found[1] if found else ""

    values = {
        "j": field(r"^JobId=(\d+)"),
        "A": field(r"^JobId=\d+ ArrayJobId=(\d+)"),
        "a": field(r"^JobId=\d+ ArrayJobId=\d+ ArrayTaskId=(\d+)"),
        "x": field(r"^JobId=.*? JobName=(.*)"),
        "u": field(r"^ +UserId=([^(\s]+)"),
        "N": field(r"^ +BatchHost=(\S+)"),
    }
    return _filled((field(rf"^ +{key}=(/.*)") for key in ("StdOut", "StdErr")), values)


def accounted_outputs(text: str) -> dict[str, tuple[int, tuple[str, ...]]]:
    """Each job's owner and globs, from sacct with ACCOUNTED and tabs. Where it gives no path, sbatch's default."""
    jobs: dict[str, tuple[int, tuple[str, ...]]] = {}
    # A job's name can hold what looks like another row, so only the first row says whose files may be read.
    if not (owner := re.match(r"\d+\t(\d+)\t", text)):
        return jobs
    for row in re.findall(r"(?m)^(\d+)\t\d+\t(?:(\d+)_(\d+)|\S+)\t(\S*)\t([^\t\n]*)\t(/.*)", text):
        number, array, task, user, name, rest = row
        folder, out, err = f"{rest}\t\t".split("\t")[:3]
        paths = filter(None, (out or ("slurm-%A_%a.out" if array else "slurm-%j.out"), err))
        values = {"j": number, "A": array, "a": task, "x": name, "u": user}
        globs = _filled((posixpath.join(folder.replace("%", "%%"), path) for path in paths), values)
        jobs.setdefault(number, (int(owner[1]), globs))
    return jobs


def _filled(paths: Iterable[str], values: Mapping[str, str]) -> tuple[str, ...]:
    known = {**values, "J": values["j"], "A": values["A"] or values["j"], "%": "%"}

    def filled(found: re.Match[str]) -> str:
        value = known.get(found[2], "")
        return glob.escape(value.zfill(int(found[1] or 0)) if value.isdigit() else value) or "*"

    wanted = (path for path in paths if path and not path.startswith("/dev/null"))
    return tuple(dict.fromkeys(re.sub(r"%(\d?)([A-Za-z%])", filled, glob.escape(path)) for path in wanted))
