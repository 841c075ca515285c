"""A check's parameters, validated against the annotations of its function."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from rackvet.model.check import Check


def params_model(check: Check, *, numbers_as_text: bool = False) -> type[BaseModel]:
    # Aliases, because a parameter may be named like one of BaseModel's own attributes.
    fields: dict[str, Any] = {
        f"p_{name}": (
            Any if parameter.annotation is parameter.empty else parameter.annotation,
            Field(... if parameter.default is parameter.empty else parameter.default, alias=name),
        )
        for name, parameter in check.parameters.items()
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=numbers_as_text)
    return create_model(check.name, __config__=config, **fields)


def validate_params(check: Check, given: Mapping[str, Any], *, numbers_as_text: bool = False) -> dict[str, Any]:
    """Every parameter with its value. Raises pydantic's ValidationError."""
    defaults = {name: parameter.default for name, parameter in check.parameters.items()}
    if not given and all(parameter.default is not parameter.empty for parameter in check.parameters.values()):
        return defaults  # building a model takes a millisecond, and most checks are used as they are
    validated = params_model(check, numbers_as_text=numbers_as_text).model_validate(given)
    return {name: getattr(validated, f"p_{name}") for name in defaults}
