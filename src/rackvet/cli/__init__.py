"""The command line, one module a command. Commands import what they need when they run, which keeps `--help` quick."""

import ctypes
import gc
import io
import os
import pkgutil
import signal
import sys
from contextlib import suppress
from importlib import import_module
from inspect import cleandoc
from typing import NoReturn

import click

from rackvet.cli.options import config_option
from rackvet.model.errors import ConfigError, NothingChecked

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="rackvet")
@config_option
def rackvet() -> None:
    """Tell which nodes of a GPU cluster are unfit, why, and what to do.

    \b
    Exit codes:
      0    nothing is worse than a warning
      1    a check has failed
      2    bad usage or configuration
      3    nothing has failed, but a check could not tell
      130  interrupted

    \b
    Examples:
      rackvet demo
      rackvet run audit -i hosts.ini
      rackvet triage --job 4711
      rackvet inspect ticket.txt
    """


def _with_examples_last(command: click.Command) -> click.Command:
    """They are written at the end of the docstring, which click would show above the options."""
    command.help, mark, examples = cleandoc(command.help or "").partition("\b\nExample")
    command.epilog = mark + examples
    return command


_with_examples_last(rackvet)
for _found in pkgutil.iter_modules(__path__):
    if _command := getattr(import_module(f"{__name__}.{_found.name}"), "command", None):
        rackvet.add_command(_with_examples_last(_command))


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    _tune_python()
    exit_code = _exit_code()
    gc.freeze()  # or Python goes through them all again on its way out
    sys.exit(exit_code)


def _tune_python() -> None:
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # or it searches every installed package for them
    gc.set_threshold(150_000)  # imports and results are many objects, and little garbage
    sys.setswitchinterval(0.02)  # each of the nodes' threads wakes this often while it waits for its turn
    with suppress(AttributeError):  # only glibc has it
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # or what one thread frees is of no use to the others
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)  # or each node's output gets new pages from the kernel,
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)  # and gives them back


def _exit_code() -> int:
    try:
        return _gate() if _command_name() == "gate" else _run()
    except click.ClickException as error:
        error.show()
        return 2
    except (ConfigError, NothingChecked) as error:
        from rackvet.report.json_report import plain_lines

        click.echo(f"rackvet: {plain_lines(str(error))}", err=True)
        for mistake in getattr(error, "further", ()):
            click.echo(f"rackvet: {plain_lines(mistake)}", err=True)
        return 2 if isinstance(error, ConfigError) else 3
    except (click.Abort, KeyboardInterrupt):
        return 130
    except Exception:  # never 1, which says that a node is unfit
        import traceback

        click.echo(
            f"{traceback.format_exc()}rackvet: this is a bug in rackvet; it says nothing about the nodes", err=True
        )
        return 3


def _command_name() -> str | None:
    return next((word for word in sys.argv[1:] if word in rackvet.commands), None)


def _run() -> int:
    return int(rackvet.main(prog_name="rackvet", standalone_mode=False) or 0)


def _gate() -> int:
    """Whatever goes wrong exits 0: a typo in a Prolog must not drain every node."""
    gc.set_threshold(500_000)  # more objects than it makes
    try:
        return _run()
    except click.ClickException as error:
        why = error.format_message()
    except ConfigError as error:
        why = str(error)
    except (click.Abort, KeyboardInterrupt):
        why = "interrupted"
    except BaseException as error:
        why = f"a bug in rackvet: {type(error).__name__}: {error}"
    from rackvet.report.gate_line import let_through

    return let_through(why)
