"""JSON Schemas. Those of the files that people write come from the models that validate them."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from rackvet.config.params import params_model
from rackvet.config.plugins import load_checks
from rackvet.config.runbook_schema import Entry, RunbookFile
from rackvet.config.settings import Settings
from rackvet.model.result import Action, Status

Schema = dict[str, Any]

# Any value of an entry may be a variable, or be left empty.
_UNSETTLED = [{"type": "string", "pattern": r"\{\{"}, {"type": "null"}]


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"non-serializable-default"}  # noqa: RUF012 - pydantic's own attribute

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(name: str, plugins: Path | None) -> Schema:
    schema = _runbook(plugins) if name == "runbook" else _settings() if name == "settings" else _report()
    return {"$schema": _Generator.schema_dialect, **schema, "title": f"rackvet {name}"}


def _settings() -> Schema:
    schema = Settings.model_json_schema(schema_generator=_Generator)
    _also_allow(schema, [{"type": "null"}])
    return schema


def _runbook(plugins: Path | None) -> Schema:
    checks = load_checks(plugins)
    params = {name: params_model(check) for name, check in checks.items()}
    models: list[type[BaseModel]] = [RunbookFile, Entry, *params.values()]
    references, schema = models_json_schema([(model, "validation") for model in models], schema_generator=_Generator)
    definitions = schema["$defs"]
    runbook = definitions.pop("RunbookFile")
    for definition in definitions.values():
        definition.pop("required", None)  # an entry that it overrides may give it
        _also_allow(definition, _UNSETTLED)
    runbook["properties"]["checks"] = {"type": ["array", "null"], "items": references[Entry, "validation"]}
    entry = definitions["Entry"]
    entry["properties"]["use"] = {
        "anyOf": [{"const": name, "description": check.doc} for name, check in checks.items()]
    }
    entry["allOf"] = [
        {
            "if": {"properties": {"use": {"const": name}}, "required": ["use"]},
            "then": {"properties": {"with": {"anyOf": [references[model, "validation"], *_UNSETTLED]}}},
        }
        for name, model in params.items()
    ]
    return {**runbook, "$defs": definitions}


def _also_allow(schema: Schema, alternatives: list[Schema]) -> None:
    for name, own in schema.get("properties", {}).items():
        notes = {key: own.pop(key) for key in ("description", "default") if key in own}
        schema["properties"][name] = {"anyOf": [own, *alternatives], **notes}


def _report() -> Schema:
    schema: Schema = yaml.safe_load(Path(__file__).with_name("report_schema.yml").read_bytes())
    schema["$defs"]["status"] = {"enum": [status.value for status in Status]}
    schema["$defs"]["action"] = {"enum": [*(action.value for action in Action), None]}
    return schema
