"""Surveys the cluster, and writes a first site configuration for review."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rackvet.adopt.norms import Difference, Norm, find_norms
from rackvet.adopt.site_files import FILES, profile_changes, render_site
from rackvet.config.programs import find_program
from rackvet.config.selection import Selection
from rackvet.config.settings import Settings
from rackvet.engine.plan import Plan, prepare
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError, NothingChecked
from rackvet.model.nodeset import fold
from rackvet.model.run import Run
from rackvet.report.json_report import plain
from rackvet.report.wording import counted


def with_scheduler(settings: Settings, selection: Selection) -> Settings:
    """Guessed from the commands on PATH. kubectl is on many a desk, so it counts only if nothing else names nodes."""
    names_nodes = selection.include or selection.inventory or settings.inventory
    if settings.scheduler or selection.local:
        return settings
    if find_program("scontrol"):
        return settings.model_copy(update={"scheduler": "slurm"})
    if find_program("kubectl") and not names_nodes:
        return settings.model_copy(update={"scheduler": "kubernetes"})
    return settings


def plan_survey(folder: Path, selection: Selection, settings: Settings) -> Plan:
    if taken := [name for name in FILES if os.path.lexists(folder / name)]:
        raise ConfigError(f"{folder} already has {' and '.join(taken)}; nothing is overwritten, so name another folder")
    return prepare(str(Path(__file__).with_name("survey.yml")), selection, Choices(), settings)


def write_site(folder: Path, plan: Plan, run: Run, settings: Settings) -> str:
    """Returns an account of what was seen, and what to do next."""
    unseen = [plain(f"{fold(finding.nodes)}: {finding.lead.summary}") for finding in run.findings]
    rows = run.exhibits.get("survey")
    if not rows:
        raise NothingChecked("\n  ".join(["no node answered, so nothing was written; try `rackvet doctor`", *unseen]))
    norms = find_norms(rows)
    differences = [_describe(difference) for norm in norms for difference in norm.differences]
    _write(folder, render_site(plan, settings, rows, norms, differences))

    by_profile = defaultdict(set)
    for row in rows:
        by_profile[row["profile"]].add(row["node"])
    sections = {
        f"{profile}: {counted(len(nodes), 'node')}, {fold(nodes)}": list(_usual(norms, profile))
        for profile, nodes in by_profile.items()
    }
    sections["These differ from the others of their model, and were not made the norm"] = differences
    sections["Most nodes differ from their profile; see config.yml"] = [
        f"{profile}: {key} is {value}, and not {plan.profiles[profile][key]}"
        for profile, changes in profile_changes(plan, norms).items()
        for key, value in changes.items()
    ]
    trouble = [f"{plan.cluster.scheduler}: {plan.cluster.problem}"] if plan.cluster and plan.cluster.problem else []
    sections["Not seen"] = unseen + trouble
    sections[f"Wrote {', '.join(FILES)} to {folder}. Review them, then"] = [
        f"export RACKVET_CONFIG={shlex.quote(str(folder.absolute() / 'config.yml'))}",
        "rackvet doctor",
        f"rackvet run {shlex.quote(str(folder / 'site.yml'))}",
    ]
    return "\n\n".join("\n  ".join(map(plain, [title, *lines])) for title, lines in sections.items() if lines)


def _write(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with (folder / name).open("x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise ConfigError(f"{error.filename or folder}: {error.strerror}") from None


def _usual(norms: Sequence[Norm], profile: str) -> Iterator[str]:
    for norm in norms:
        if norm.profile == profile:
            yield from (f"{label}: {_shown(piece)}" for label, piece in norm.items.items())


def _describe(difference: Difference) -> str:
    others = "no value has a majority" if difference.is_split else f"most have {_shown(difference.usual)}"
    return f"{difference.nodes}: {difference.label} is {_shown(difference.has)}; {others}"


def _shown(piece: Any) -> str:
    """Without the keys that the label already names."""
    while isinstance(piece, dict | list) and len(piece) == 1:
        (piece,) = piece.values() if isinstance(piece, dict) else piece
    if isinstance(piece, dict):
        return ", ".join(f"{key} {value}" for key, value in piece.items()) or "present"
    return "none" if piece is None else str(piece)
