"""A variable's value from text, as --var and INI inventories give it."""

import re
from contextlib import suppress
from typing import Any

import yaml

from rackvet.model.errors import ConfigError


def typed_variable(name: str, text: str, default: Any) -> Any:
    """It is read like the value that it replaces. Only whole numbers are numbers, so 12.10 stays 12.10."""
    is_flow = text.startswith(("[", "{"))
    if isinstance(default, str):
        return text
    if not isinstance(default, list | dict) and not is_flow:
        return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text
    flow = text if is_flow else f"[{text}]" if isinstance(default, list) else f"{{{text}}}"
    with suppress(yaml.YAMLError, RecursionError):
        if not any(isinstance(token, yaml.AliasToken) for token in yaml.scan(flow)):
            return yaml.load(flow, yaml.BaseLoader)
    raise ConfigError(f"{name}: write a list as [a, b] and a mapping as {{key: value}}")
