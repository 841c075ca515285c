"""Where the shipped runbooks, playbooks and profiles are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def shipped(folder: str) -> Path:
    """A checkout's own folder comes first, so that an editable install sees changes to it."""
    checkout = _PACKAGE.parents[1]
    in_checkout = _PACKAGE.parent.name == "src" and (checkout / folder).is_dir()
    return (checkout if in_checkout else _PACKAGE / "shipped") / folder


def shipped_runbooks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("runbooks").glob("*.yml"))}
