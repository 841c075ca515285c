"""Finding a runbook, merging it with what it extends, and settling its variables."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from rackvet.config.document import Document, explain_invalid, read_document
from rackvet.config.entry import WrittenEntry
from rackvet.config.runbook_schema import RunbookFile
from rackvet.config.settings import Settings
from rackvet.config.shipped import shipped
from rackvet.config.variables import render_text
from rackvet.model.check import Check
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.step import Runbook, Step

MAX_EXTENDS = 16


def shipped_runbooks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("runbooks").glob("*.yml"))}


def find_runbook(name: str, folder: Path = Path()) -> Path:
    """A shipped name wins, so that a stray file in the working directory cannot stand in for `audit`."""
    known = shipped_runbooks()
    path = known.get(name) or folder / Path(name).expanduser()
    if path.is_file() or path.is_fifo():
        return path
    if name.lower() in known:
        return known[name.lower()]
    raise ConfigError(f"there is no runbook file or shipped runbook {name!r}{suggest(name, known)}")


def load_runbook(
    document: Document, checks: Mapping[str, Check], settings: Settings, overrides: Mapping[str, str]
) -> Runbook:
    chain = _chain(document)
    variables = _variables(chain, settings.vars, overrides)
    entries = _merged_entries(chain)
    if unused := [name for name in overrides if not _is_used(name, chain, entries)]:
        known = variables.keys() - set(unused)
        raise ConfigError(f"--var {unused[0]}: {document.name} has no such variable{suggest(unused[0], known)}")

    steps = {
        entry.id: step for entry in entries.values() if (step := entry.resolve(checks, variables, settings.timeouts))
    }
    if not steps:
        raise document.error(("checks",), "there are no checks; list some under `checks:`, or add `extends: audit`")
    name = chain[-1][1].name or Path(document.name).stem
    merged = {"schema": 1, "name": name, "vars": variables, "checks": [entries[id_].portable() for id_ in steps]}
    return Runbook(name, _in_order(steps, entries), merged)


Chain = list[tuple[Document, RunbookFile]]


def _chain(document: Document, seen: tuple[Path, ...] = ()) -> Chain:
    """The runbook and those that it extends, the furthest first."""
    try:
        file = RunbookFile.model_validate(document.data or {})
    except ValidationError as error:
        raise explain_invalid(error, RunbookFile, lambda location: (document, location)) from None
    document.refuse_misread(("vars",))
    if file.extends is None:
        return [(document, file)]
    try:
        path = find_runbook(file.extends, document.folder)
    except ConfigError as error:
        raise document.error(("extends",), str(error)) from None
    if path.resolve() in seen or len(seen) >= MAX_EXTENDS:
        raise document.error(("extends",), f"`extends` goes round in a circle, or more than {MAX_EXTENDS} deep")
    return [*_chain(read_document(path), (*seen, path.resolve())), (document, file)]


def _variables(chain: Chain, site: Mapping[str, Any], overrides: Mapping[str, str]) -> dict[str, Any]:
    """From weakest to strongest: shipped runbooks, site settings, the site's own runbooks, --var."""
    variables: dict[str, Any] = {}
    origins: dict[str, Document] = {}
    for document, file in chain:
        for name, value in (file.vars or {}).items():
            variables[name] = site[name] if name in site and document.folder == shipped("runbooks") else value
            origins[name] = document
    variables = {**{name: value for name, value in site.items() if name not in variables}, **variables}
    variables.update({name: _typed(name, text, variables.get(name)) for name, text in overrides.items()})
    for name, document in origins.items():
        if isinstance(variables[name], str) and name not in overrides and document.lines:
            try:
                variables[name] = render_text(variables[name], variables)
            except ValueError as error:
                raise document.error(("vars", name), str(error)) from None
    return variables


def _typed(name: str, text: str, default: Any) -> Any:
    """A --var is text, unless it replaces a list or mapping. Its items stay text, so that 12.10 stays 12.10."""
    if not isinstance(default, list | dict):
        return text
    try:
        flow = text if text.startswith(("[", "{")) else f"[{text}]" if isinstance(default, list) else f"{{{text}}}"
        return yaml.load(flow, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise ConfigError(f"--var {name}: write a list as a,b and a mapping as '{{key: value}}'") from None


def _is_used(name: str, chain: Chain, entries: Mapping[str, WrittenEntry]) -> bool:
    declared = any(name in (file.vars or {}) for _, file in chain)
    return declared or any(f"{{{{{name}}}}}" in str(entry.data).replace(" ", "") for entry in entries.values())


def _merged_entries(chain: Chain) -> dict[str, WrittenEntry]:
    entries: dict[str, WrittenEntry] = {}
    for document, file in chain:
        own: dict[str, int] = {}
        for position, data in enumerate(file.checks or []):
            entry = WrittenEntry(data, [(document, position)])
            if entry.id in own:
                first = document.where(("checks", own[entry.id]))
                raise entry.error((), f"the id {entry.id!r} is already used at {first}; give this one another `id`")
            own[entry.id] = position
            if entry.id in entries:
                entry = entries[entry.id].overridden_by(entry)
            elif entry.kinds == [] and "id" in data and file.extends and not data.keys() & {"expect"}:
                entry.refuse_unknown_keys()
                raise entry.error(("id",), f"no inherited check has the id {entry.id!r}{suggest(entry.id, entries)}")
            entries[entry.id] = entry
    return entries


def _in_order(steps: Mapping[str, Step], entries: Mapping[str, WrittenEntry]) -> tuple[Step, ...]:
    """As written, except that a check comes after those that it needs."""
    for step in steps.values():
        for need in step.needs:
            if need not in steps:
                why = "which is disabled" if need in entries else f"which is not in the runbook{suggest(need, steps)}"
                raise entries[step.id].error(("needs",), f"{step.id} needs {need!r}, {why}")
    try:
        order = list(TopologicalSorter({step.id: step.needs for step in steps.values()}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise entries[cycle[0]].error(("needs",), f"a cycle in needs: {' -> '.join(cycle)}; remove one") from None
    position = {step_id: (number, 0) for number, step_id in enumerate(steps)}
    for step_id in order:
        after = [(position[need][0], position[need][1] + 1) for need in steps[step_id].needs]
        position[step_id] = max([position[step_id], *after])
    return tuple(sorted(steps.values(), key=lambda step: position[step.id]))
