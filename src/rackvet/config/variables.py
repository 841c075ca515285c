"""`{{ name }}` in a runbook's values. There are no expressions: logic belongs in a plugin."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from rackvet.model.errors import suggest

MAX_LENGTH = 64 * 1024
# Go templates, as in `docker ps --format '{{.Names}}'` or `{{json .}}`, belong to the command and are left alone.
_PLACEHOLDER = re.compile(r"\{\{(?!-?\s*(?:\w+\s+)*\.)([^{}]*)\}\}")


def render(value: Any, variables: Mapping[str, Any]) -> Any:
    """A value that is one placeholder keeps the variable's type. Raises ValueError."""
    if isinstance(value, dict):
        return {key: render(item, variables) for key, item in value.items()}
    if isinstance(value, list):
        return [render(item, variables) for item in value]
    if not isinstance(value, str):
        return value
    if whole := _PLACEHOLDER.fullmatch(value.strip()):
        return _look_up(whole[1], variables)
    return render_text(value, variables)


def render_text(template: str, variables: Mapping[str, Any]) -> str:
    length = len(template)

    def substitute(placeholder: re.Match[str]) -> str:
        nonlocal length
        text = " ".join(_words(placeholder[1], variables))
        if (length := length + len(text)) > MAX_LENGTH:
            raise ValueError(f"the value grows past the limit of {MAX_LENGTH // 1024} KB")
        return text

    return _PLACEHOLDER.sub(substitute, template)


def render_command(template: str, variables: Mapping[str, Any]) -> str:
    """Each value becomes one shell word (a list, one for each item), inside quotes or out.

    A value with special characters goes through a shell variable, so it is data whatever surrounds it.
    """
    assigned: dict[str, str] = {}

    def word(text: str, quote: str) -> str:
        if shlex.quote(text) == text:
            return text
        name = assigned.setdefault(text, f"rackvet_{len(assigned) + 1}")
        return {"": f'"${name}"', '"': f"${{{name}}}", "'": f"'\"${name}\"'"}[quote]

    def substitute(placeholder: re.Match[str]) -> str:
        quote = _open_quote(template[: placeholder.start()])
        return " ".join(word(text, quote) for text in _words(placeholder[1], variables))

    command = _PLACEHOLDER.sub(substitute, template)
    return "".join(f"{name}={shlex.quote(text)}; " for text, name in assigned.items()) + command


def _open_quote(code: str) -> str:
    """The kind of quotes that are open at the end of this shell code."""
    open_quotes = [""]  # one for each level of $( )
    for token in re.finditer(r"\\(?=')|\\.|\$\(|[()'\"\n]|(?<!\S)#", code, re.DOTALL):
        text, current = token[0], open_quotes[-1]
        if current in ("'", "#"):
            open_quotes[-1] = "" if text == ("'" if current == "'" else "\n") else current
        elif text == "'" and code[token.start() - 1 : token.start()] == "\\":
            continue
        elif text == "$(" or (text == "(" and not current):
            open_quotes.append("")
        elif text == ")" and not current and len(open_quotes) > 1:
            open_quotes.pop()
        elif text == '"' or (text in ("'", "#") and not current):
            open_quotes[-1] = "" if current else text
    return open_quotes[-1].strip("#")


def _look_up(expression: str, variables: Mapping[str, Any]) -> Any:
    name = expression.strip()
    if not name.isidentifier():
        raise ValueError(f"{{{{ {name[:60]} }}}} is not a variable's name; runbooks have no expressions or filters")
    if name not in variables:
        raise ValueError(f"undefined variable {name!r}{suggest(name, variables) or '; define it under vars'}")
    return variables[name]


def _words(expression: str, variables: Mapping[str, Any]) -> list[str]:
    value = _look_up(expression, variables)
    name = expression.strip()
    if value is None:
        raise ValueError(f"the variable {name!r} has no value; set it under vars or with --var {name}=VALUE")
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict | list) for item in items):
        raise ValueError(f"the variable {name!r} is nested, so it cannot be a part of a text")
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in items]
