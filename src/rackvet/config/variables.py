"""`{{ name }}` in a runbook's values. There are no expressions: logic belongs in a plugin."""

import re
from collections.abc import Mapping
from typing import Any

from rackvet.config.document import Document
from rackvet.config.shell_words import fill_command
from rackvet.model.errors import suggest

MAX_EXPANSION = 1024 * 1024  # characters, over all the uses of all the variables of one runbook
# Go templates, as in `docker ps --format '{{.Names}}'` or `{{json .}}`, belong to the command and are left alone.
_PLACEHOLDER = re.compile(r"\{\{(?!-?\s*(?:(?:\w+\s+)*\.|(?:end|else)[\s}-]))([^{}]*)\}\}")


def sole_variable(value: Any) -> str | None:
    """The variable's name, if the value is one placeholder and nothing else."""
    whole = _PLACEHOLDER.fullmatch(value.strip()) if isinstance(value, str) else None
    return whole[1].strip() if whole else None


class Variables:
    """The methods raise ValueError, which the caller gives a file and a line."""

    def __init__(self, templates: Mapping[str, Any], literals: Mapping[str, Any]) -> None:
        """Templates may use other variables. Literals are taken as they are, and win."""
        self.values = dict(literals)
        self.used: set[str] = set()
        self.origins: dict[str, Document] = {}  # where each was last set
        self._templates = templates
        self._settling: list[str] = []
        self._expansion = 0

    def settle(self, name: str) -> Any:
        if name not in self.values:
            if name in self._settling:
                raise ValueError(f"a cycle in vars: {' -> '.join((*self._settling, name))}")
            self._settling.append(name)
            self.values[name] = self.render(self._templates[name])
            self._settling.pop()
        return self.values[name]

    def render(self, value: Any) -> Any:
        """A value that is one placeholder keeps the variable's type."""
        if isinstance(value, dict):
            return {key: self.render(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.render(item) for item in value]
        if not isinstance(value, str):
            return value
        if name := sole_variable(value):
            return self._use(name)
        return _PLACEHOLDER.sub(lambda placeholder: " ".join(self._words(placeholder[1].strip())), value)

    def render_command(self, template: str) -> str:
        parts = _PLACEHOLDER.split(template)
        return fill_command(parts[::2], [self._words(name.strip()) for name in parts[1::2]])

    def _use(self, name: str) -> Any:
        if name not in self.values and name not in self._templates:
            if not re.fullmatch(r"[\w-]+", name):
                raise ValueError(f"{{{{ {name[:60]} }}}} is not a variable; runbooks have no expressions or filters")
            hint = suggest(name, {*self.values, *self._templates}) or "; define it under `vars`"
            raise ValueError(f"undefined variable {name!r}{hint}")
        self.used.add(name)
        value = self.settle(name)
        self._expansion += len(str(value))
        if self._expansion > MAX_EXPANSION:
            raise ValueError(f"the variables expand past the limit of {MAX_EXPANSION // 2**20} MB")
        return value

    def _words(self, name: str) -> list[str]:
        value = self._use(name)
        if value is None:
            raise ValueError(f"the variable {name!r} has no value; set it under `vars` or with --var {name}=VALUE")
        items = value if isinstance(value, list) else [value]
        if any(item is None or isinstance(item, dict | list) for item in items):
            raise ValueError(f"the variable {name!r} is not a value or a list of values, so it cannot go into a text")
        return [str(item).lower() if isinstance(item, bool) else str(item) for item in items]
