"""Finding a runbook, merging it with what it extends, and settling its variables."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rackvet.config.document import Document, explain_invalid, read_document
from rackvet.config.entry import WrittenEntry
from rackvet.config.ordering import expand_globs
from rackvet.config.programs import user_path
from rackvet.config.runbook_schema import RunbookFile
from rackvet.config.settings import Settings
from rackvet.config.shipped import shipped, shipped_runbooks
from rackvet.config.typed_text import typed_variable
from rackvet.config.variables import Variables
from rackvet.model.check import Check
from rackvet.model.errors import ConfigError, Mistakes, near_miss, suggest
from rackvet.model.step import Runbook, Step

MAX_EXTENDS = 16


def find_runbook(name: str, folder: Path = Path()) -> Path:
    """A shipped name wins, so that a stray file in the working directory cannot stand in for `audit`."""
    known = shipped_runbooks()
    path = known.get(name) or folder / user_path(name)
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110 - Path's own can raise
        return path
    if name.lower() in known:
        return known[name.lower()]
    raise ConfigError(f"there is no runbook file or shipped runbook {name!r}{suggest(name, known)}")


def load_runbook(
    document: Document, checks: Mapping[str, Check], settings: Settings, overrides: Mapping[str, str]
) -> Runbook:
    resolve = partial(_resolve, _chain(document), checks, settings, overrides)
    return replace(resolve({}), with_variables=resolve)


Chain = list[tuple[Document, RunbookFile]]


def _resolve(
    chain: Chain, checks: Mapping[str, Check], settings: Settings, overrides: Mapping[str, str], own: Mapping[str, Any]
) -> Runbook:
    """`own` holds the variables that the inventory gives to some nodes."""
    document = chain[-1][0]
    mistakes = Mistakes()
    entries = _merged_entries(chain, mistakes)
    variables = _variables(chain, settings.vars, own, overrides)
    resolved: dict[str, Step | None] = {}
    for id_, entry in entries.items():
        with mistakes.noting():
            resolved[id_] = entry.resolve(checks, variables, settings.timeouts)
    steps = {id_: step for id_, step in resolved.items() if step}
    for step in steps.values():
        for need in (need for need in step.needs if need not in entries):
            message = f"{step.id} needs {need!r}, which is not in the runbook{suggest(need, steps)}"
            mistakes.add(entries[step.id].error(("needs",), message))
    if len(resolved) == len(entries):  # or a variable may seem unused only because its entry is broken
        with mistakes.noting():
            _refuse_misspelt(chain, variables, overrides)
    mistakes.stop()
    if not steps:
        raise document.error(("checks",), "there are no checks; list some under `checks:`, or add `extends: audit`")
    _refuse_misspelt_settings(chain, variables, settings, steps)
    _refuse_misspelt_own(variables, own)

    disabled = entries.keys() - steps.keys()
    steps = {id_: replace(s, needs=tuple(n for n in s.needs if n not in disabled)) for id_, s in steps.items()}
    steps = expand_globs(steps.values(), entries.keys())
    name = chain[-1][1].name or re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", Path(document.name).stem)[:100]
    stored = [entries[id_].portable(step) for id_, step in steps.items()]
    stored += [
        {**entry.data, "enabled": False} for id_, entry in entries.items() if id_ in disabled and "use" in entry.data
    ]
    shows = next((file.shows for _, file in reversed(chain) if file.shows is not None), None)
    merged = {"schema": 1, "name": name, "shows": shows, "vars": variables.values, "checks": stored}
    return Runbook(name, _in_order(steps, entries), merged, None if shows is None else tuple(shows))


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


def _variables(
    chain: Chain, site: Mapping[str, Any], own: Mapping[str, Any], overrides: Mapping[str, str]
) -> Variables:
    """From weakest to strongest: shipped runbooks, site settings, the site's own runbooks, rackvet_vars, --var."""
    written = dict(site)
    origins: dict[str, Document] = {}
    for document, file in chain:
        for name, value in (file.vars or {}).items():
            if name not in site or document.folder != shipped("runbooks"):
                written[name], origins[name] = value, document
    for name in (name for name, value in own.items() if isinstance(value, float)):
        if name in written and not isinstance(written[name], int | float):  # 570.10 has already become 570.1
            raise ConfigError(f"rackvet_vars: {name} was read as the number {own[name]}; put it in quotes")
    typed = {
        **own,
        **{name: typed_variable(f"--var {name}", text, written.get(name, "")) for name, text in overrides.items()},
    }
    variables = Variables({}, written | typed) if chain[-1][0].is_stored else Variables(written, typed)
    for name, document in origins.items():
        try:
            variables.settle(name)
        except ValueError as error:
            raise document.error(("vars", name), str(error)) from None
        except RecursionError:
            raise document.error(("vars", name), "the variables are nested too deeply") from None
    variables.origins = {name: Document(f"vars: {name}, in the site settings", None) for name in site} | origins
    variables.origins |= {name: Document(f"rackvet_vars: {name}", None) for name in own}
    variables.origins |= {name: Document(f"--var {name}", None) for name in overrides}
    return variables


def _refuse_misspelt(chain: Chain, variables: Variables, overrides: Mapping[str, str]) -> None:
    """A misspelt variable would leave the one that was meant at its default, and a pin unchecked."""
    declared: set[str] = set()
    for document, file in chain:
        for name in (name for name in file.vars or {} if name not in variables.used and name not in declared):
            if close := near_miss(name, declared, 0.8):
                raise document.error(("vars", name), f"nothing uses {name!r}; did you mean {close!r}?")
        declared.update(file.vars or {})
    known = declared | variables.used
    for name in (name for name in overrides if name not in known):
        raise ConfigError(f"--var {name}: {chain[-1][0].name} has no such variable{suggest(name, known)}")


def _refuse_misspelt_settings(
    chain: Chain, variables: Variables, settings: Settings, steps: Mapping[str, Step]
) -> None:
    """The settings serve every runbook, so a name that this one does not know is wrong only if it is a near miss."""
    declared = {name for document, file in chain if document.folder == shipped("runbooks") for name in file.vars or {}}
    for name in settings.vars.keys() - declared - variables.used:
        if close := near_miss(name, declared, 0.8):
            raise ConfigError(f"vars, in the site settings: nothing uses {name!r}; did you mean {close!r}?")
    probes = {probe.name for step in steps.values() for probe in step.probes}
    for name in settings.timeouts.keys() - probes:
        if (meant := re.sub(r"[_. ]", "-", name.lower())) in probes:
            raise ConfigError(f"timeouts, in the site settings: no probe is named {name!r}; did you mean {meant!r}?")
        if name in steps and "." in name:
            raise ConfigError(
                f"timeouts, in the site settings: {name} is a check; `rackvet checks {name}` names its probes"
            )


def _refuse_misspelt_own(variables: Variables, own: Mapping[str, Any]) -> None:
    """The inventory serves every runbook too."""
    for name in own.keys() - variables.used:
        if close := near_miss(name, variables.used, 0.8):
            raise ConfigError(f"rackvet_vars: nothing uses {name!r}; did you mean {close!r}?")


def _merged_entries(chain: Chain, mistakes: Mistakes) -> dict[str, WrittenEntry]:
    entries: dict[str, WrittenEntry] = {}
    for document, file in chain:
        own: dict[str, int] = {}
        for position, data in enumerate(file.checks or []):
            entry = WrittenEntry(data, [(document, position)])
            with mistakes.noting():
                if own.setdefault(entry.id, position) != position:
                    first = document.where(("checks", own[entry.id]))
                    raise entry.error((), f"the id {entry.id!r} is already used at {first}; give this one another `id`")
                entries[entry.id] = _merged(entry, entries, may_override=bool(file.extends))
    return entries


def _merged(entry: WrittenEntry, inherited: Mapping[str, WrittenEntry], *, may_override: bool) -> WrittenEntry:
    if entry.id in inherited:
        return inherited[entry.id].overridden_by(entry)
    if may_override and not entry.kinds and "expect" not in entry.data:
        entry.refuse_unknown_keys()
        raise entry.error(("id",), f"no inherited check has the id {entry.id!r}{suggest(entry.id, inherited)}")
    return entry


def _in_order(steps: Mapping[str, Step], entries: Mapping[str, WrittenEntry]) -> tuple[Step, ...]:
    """As written, except that a check comes after those that it needs."""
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
