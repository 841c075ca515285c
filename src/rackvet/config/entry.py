"""One entry of a runbook's `checks`, from as it is written to a step that can run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rackvet.config.document import Document, Location, explain_invalid
from rackvet.config.params import params_model, validate_params
from rackvet.config.playbook_check import playbook_check
from rackvet.config.runbook_schema import Entry
from rackvet.config.shell_check import Expect, shell_check
from rackvet.config.variables import render, render_command
from rackvet.model.check import Check
from rackvet.model.errors import ConfigError, suggest
from rackvet.model.result import Status
from rackvet.model.step import Step

_KINDS = ("use", "run", "playbook")
_ONLY_FOR = {"with": "use", "expect": "run"}


@dataclass
class WrittenEntry:
    data: dict[str, Any]
    origins: list[tuple[Document, int]]  # its place in each runbook that has a say, the furthest first

    @property
    def id(self) -> str:
        if name := self.data.get("id") or str(self.data.get("use") or "").strip().lower():
            return str(name)
        self.refuse_unknown_keys()
        raise self.error((), "this check needs `use`, or an `id` with `run` or `playbook`")

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in _KINDS if kind in self.data]

    def overridden_by(self, other: "WrittenEntry") -> "WrittenEntry":
        """Key by key, and `with` parameter by parameter. Another kind of check replaces it whole."""
        if other.kinds and (other.kinds != self.kinds or other.data.get("use") != self.data.get("use")):
            return other
        data = {**self.data, **other.data}
        if isinstance(self.data.get("with"), dict) and isinstance(other.data.get("with"), dict):
            data["with"] = {**self.data["with"], **other.data["with"]}
        return WrittenEntry(data, self.origins + other.origins)

    def portable(self) -> dict[str, Any]:
        """The entry with nothing that depends on its file's place."""
        if "playbook" not in self.data:
            return self.data
        return {**self.data, "playbook": str(self._playbook_path(self.data["playbook"]))}

    def resolve(
        self, checks: Mapping[str, Check], variables: Mapping[str, Any], timeouts: Mapping[str, float]
    ) -> Step | None:
        """None if it is disabled."""
        entry = self._validated(variables)
        check = self._check(entry, checks)
        if not entry.enabled:
            return None
        try:
            params = validate_params(check, {k: v for k, v in (entry.params or {}).items() if v is not None})
            probes = check.probes_for(params)
        except ValidationError as error:
            raise explain_invalid(error, params_model(check), lambda place: self._locate(("with", *place))) from None
        except ValueError as error:
            raise self.error(("with",), str(error)) from None
        return Step(
            self.id,
            check,
            params,
            tuple(replace(p, timeout=entry.timeout or timeouts.get(p.name, p.timeout)) for p in probes),
            needs=tuple(entry.needs),
            nodes=entry.nodes,
            severity=Status(entry.severity),
            required=entry.required,
            action=entry.remedy.action,
            advice=entry.remedy.advice,
            source=self._locate(())[0].where(self._locate(("nodes",))[1]),
        )

    def error(self, location: Location, message: str) -> ConfigError:
        document, place = self._locate(location)
        return document.error(place, message)

    def refuse_unknown_keys(self) -> None:
        known = [info.alias or name for name, info in Entry.model_fields.items()]
        for key in self.data.keys() - known:
            raise self.error((key,), f"unknown key {key!r}{suggest(key, known)}")

    def _validated(self, variables: Mapping[str, Any]) -> Entry:
        self.refuse_unknown_keys()
        if len(self.kinds) != 1 or self.data[self.kinds[0]] is None:
            raise self.error((), f"{self.id} needs exactly one of `use`, `run` and `playbook`")
        for key, kind in _ONLY_FOR.items():
            if key in self.data and kind not in self.kinds:
                raise self.error((key,), f"`{key}` goes only with `{kind}`")
        for key in ("equals", "contains", "absent", "matches"):
            document, place = self._locate(("expect", key))
            document.refuse_misread(place)

        rendered = {}
        for key, value in self.data.items():
            try:
                is_command = key == "run" and isinstance(value, str)
                rendered[key] = render_command(value, variables) if is_command else render(value, variables)
            except ValueError as error:
                raise self.error((key,), str(error)) from None
        try:
            return Entry.model_validate(rendered)
        except ValidationError as error:
            raise explain_invalid(error, Entry, self._locate) from None

    def _check(self, entry: Entry, checks: Mapping[str, Check]) -> Check:
        if entry.run is not None:
            return shell_check(self.id, entry.run, entry.expect or Expect())
        if entry.playbook is not None:
            path = self._playbook_path(entry.playbook)
            if self._locate(())[0].lines and not path.is_file():  # a stored runbook is judged again without its files
                raise self.error(("playbook",), f"there is no playbook {path}; the path is relative to the runbook")
            return playbook_check(self.id, path)
        name = str(entry.use).strip().lower()
        if name not in checks:
            hint = suggest(name, checks) or "; `rackvet checks` lists them"
            raise self.error(("use",), f"unknown check {entry.use!r}{hint}")
        return checks[name]

    def _playbook_path(self, written: str) -> Path:
        return self._locate(("playbook",))[0].folder / Path(written).expanduser()

    def _locate(self, location: Location) -> tuple[Document, Location]:
        """The runbook that had the last word on this part of the entry."""
        places = [(document, ("checks", position, *location)) for document, position in reversed(self.origins)]
        for length in range(len(location) + 2, 2, -1):
            for document, place in places:
                if place[:length] in document.lines:
                    return document, place
        return places[0]
