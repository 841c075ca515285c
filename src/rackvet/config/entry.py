"""One entry of a runbook's `checks`, from as it is written to a step that can run."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from rackvet.config.document import Document, Location, explain_invalid
from rackvet.config.expect import Expect
from rackvet.config.params import params_model, validate_params
from rackvet.config.playbook_check import playbook_check
from rackvet.config.programs import user_path
from rackvet.config.runbook_schema import Entry
from rackvet.config.shell_check import shell_check
from rackvet.config.shipped import shipped
from rackvet.config.variables import Variables, sole_variable
from rackvet.model.check import Check
from rackvet.model.errors import ConfigError, Mistakes, suggest
from rackvet.model.probe import LOGIN, PlaybookProbe, Probe
from rackvet.model.result import Status
from rackvet.model.step import Step

_KINDS = ("use", "run", "playbook")
_ONLY_FOR = {"with": "use", "expect": "run", "measure": "run"}


@dataclass
class WrittenEntry:
    data: dict[str, Any]
    origins: list[tuple[Document, int]]  # its place in each runbook that has a say, the furthest first

    @property
    def id(self) -> str:
        if name := self.data.get("id") or self._use:
            return str(name)
        self.refuse_unknown_keys()
        raise self.error((), "this check needs `use`, or an `id` with `run` or `playbook`")

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in _KINDS if kind in self.data]

    @property
    def _use(self) -> str:
        return str(self.data.get("use") or "").strip().lower()

    def overridden_by(self, other: "WrittenEntry") -> "WrittenEntry":
        """Key by key, and `with` parameter by parameter. Another kind of check replaces it whole."""
        if other.kinds and (other.kinds != self.kinds or other._use != self._use):
            return other
        data = {**self.data, **other.data}
        if isinstance(self.data.get("with"), dict) and isinstance(other.data.get("with"), dict):
            data["with"] = {**self.data["with"], **other.data["with"]}
        return WrittenEntry(data, self.origins + other.origins)

    def portable(self, step: Step) -> dict[str, Any]:
        """The entry with nothing that depends on its file's place, or on a check that was disabled."""
        waits = {"needs": step.needs, "after": step.after, "unless_failed": step.unless_failed}
        data = {**self.data, **{key: list(ids) for key, ids in waits.items() if key in self.data}}
        if step.playbook:
            data["remedy"] = {**data["remedy"], "playbook": step.playbook}
        probe = step.probes[0] if "playbook" in data else None
        return {**data, "playbook": probe.playbook} if isinstance(probe, PlaybookProbe) else data

    def resolve(self, checks: Mapping[str, Check], variables: Variables, timeouts: Mapping[str, float]) -> Step | None:
        """None if it is disabled."""
        entry = self._validated(variables)
        if not entry.enabled and not entry.use:
            return None
        check = self._check(entry, checks)  # so that a misspelt name does not quietly disable nothing
        if not entry.enabled:
            return None
        params, probes = self._bind(check, entry.params or {}, variables)

        def timed(probe: Probe[Any]) -> Probe[Any]:
            timeout = entry.timeout or timeouts.get(probe.name, probe.timeout)
            return probe if probe is LOGIN else replace(probe, timeout=timeout)  # the engine knows LOGIN by equality

        document, place = self._locate(("nodes",))
        return Step(
            self.id,
            check,
            params,
            tuple(map(timed, probes)),
            needs=tuple(entry.needs),
            nodes=entry.nodes,
            severity=Status(entry.severity),
            required=entry.required,
            action=entry.remedy.action,
            advice=entry.remedy.advice,
            playbook=self._repair_playbook(entry.remedy.playbook) if entry.remedy.playbook else None,
            source=document.where(place),
            after=tuple(entry.after),
            unless_failed=tuple(entry.unless_failed),
            partners=entry.partners,
        )

    def error(self, location: Location, message: str) -> ConfigError:
        document, place = self._locate(location)
        return document.error(place, message)

    def refuse_unknown_keys(self) -> None:
        known = [info.alias or name for name, info in Entry.model_fields.items()]
        mistakes = Mistakes()
        for key in (key for key in self.data if key not in known):
            hint = suggest(key, known)
            if self._use and "did you mean" not in hint:
                hint = "; a check's parameters go under `with`"
            mistakes.add(self.error((key,), f"unknown key {key!r}{hint}"))
        mistakes.stop()

    def _bind(
        self, check: Check, written: Mapping[str, Any], variables: Variables
    ) -> tuple[dict[str, Any], tuple[Probe[Any], ...]]:
        given = {name: value for name, value in written.items() if value is not None}
        # 12.8 can stand for "12.8", but what YAML made of 12.10 cannot.
        lossless = not any(self._misread(("with", name)) for name in given)
        try:
            params = validate_params(check, given, numbers_as_text=lossless)
            return params, check.probes_for(params)
        except ValidationError as error:
            raise explain_invalid(error, params_model(check), partial(self._locate_value, variables)) from None
        except ValueError as error:
            raise self.error(("with",), str(error)) from None
        except Exception as error:  # a plugin's annotations and probe factories can raise anything
            raise self.error(("use",), f"{check.name} has a bug: {type(error).__name__}: {error}") from None

    def _misread(self, location: Location) -> bool:
        document, place = self._locate(location)
        return bool(document.misread_under(place))

    def _validated(self, variables: Variables) -> Entry:
        self.refuse_unknown_keys()
        if len(self.kinds) != 1:
            raise self.error((), f"{self.id} needs exactly one of `use`, `run` and `playbook`")
        for key, kind in _ONLY_FOR.items():
            if key in self.data and kind not in self.kinds:
                raise self.error((key,), f"`{key}` goes only with `{kind}`")
        for key in ("equals", "contains", "absent", "matches", "version"):
            document, place = self._locate(("expect", key))
            document.refuse_misread(place)

        rendered = {}
        for key, value in self.data.items():
            try:
                if key == "run" and isinstance(value, str):
                    value = variables.render_command(value)
                elif key not in ("id", "use"):
                    value = variables.render(value)
            except ValueError as error:
                raise self.error((key,), str(error)) from None
            if value is not None:  # as when the lines under a key are commented out
                rendered[key] = value
        if self.kinds[0] not in rendered:
            raise self.error((self.kinds[0],), f"`{self.kinds[0]}` has no value")
        try:
            return Entry.model_validate(rendered)
        except ValidationError as error:
            raise explain_invalid(error, Entry, self._locate) from None

    def _check(self, entry: Entry, checks: Mapping[str, Check]) -> Check:
        if entry.run is not None:
            return shell_check(self.id, entry.run, entry.expect or Expect(), entry.measure)
        if entry.playbook is not None:
            document, _ = self._locate(("playbook",))
            path = document.folder / user_path(entry.playbook)
            if not document.is_stored and not os.path.isfile(path):  # noqa: PTH113 - Path's own can raise
                raise self.error(("playbook",), f"there is no playbook {path}; the path is relative to the runbook")
            return playbook_check(self.id, path)
        if check := checks.get(str(entry.use)) or checks.get(self._use):
            return check
        hint = suggest(self._use, checks) or "; `rackvet checks` lists them"
        raise self.error(("use",), f"unknown check {entry.use!r}{hint}")

    def _repair_playbook(self, name: str) -> str:
        """A shipped one stays a bare name, so that a stored run outlives the installation that made it."""
        document, _ = self._locate(("remedy", "playbook"))
        known = [path.stem for path in shipped("playbooks").glob("*.yml")]
        if name in known or document.is_stored:
            return name
        path = document.folder / user_path(name)
        if not os.path.isfile(path):  # noqa: PTH113 - Path's own can raise
            hint = suggest(name, known) if "." not in name else "; the path is relative to the runbook"
            raise self.error(("remedy", "playbook"), f"there is no playbook {path}{hint}")
        return str(path.absolute())

    def _locate_value(self, variables: Variables, parameter: Location) -> tuple[Document, Location]:
        """A bad value that came from a variable has to be fixed where that was set."""
        written = self.data.get("with")
        if parameter and isinstance(written, dict) and (name := sole_variable(written.get(parameter[0]))):
            return variables.origins[name], ("vars", name, *parameter[1:])
        return self._locate(("with", *parameter))

    def _locate(self, location: Location) -> tuple[Document, Location]:
        """The runbook that had the last word on this part of the entry."""
        places = [(document, ("checks", position, *location)) for document, position in reversed(self.origins)]
        for length in range(len(location) + 2, 2, -1):
            for document, place in places:
                if place[:length] in document.lines:
                    return document, place
        return places[0]
