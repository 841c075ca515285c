"""What the shell offers after Tab. A broken settings file or plugin offers nothing, and prints nothing."""

from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from rackvet.model.errors import ConfigError


def runbooks(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    from rackvet.config.shipped import shipped_runbooks

    names = [CompletionItem(name) for name in shipped_runbooks() if name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]  # bash drops the names if it is also told to list files


def check_ids(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    from rackvet.config.plugins import load_checks
    from rackvet.config.settings import load_settings

    with suppress(ConfigError):
        checks = load_checks(load_settings(context.meta.get("config")).plugins)
        return [
            CompletionItem(name, help=c.doc.partition("\n")[0]) for name, c in checks.items() if name.startswith(typed)
        ]
    return []
