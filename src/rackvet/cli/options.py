"""Options that several commands share."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from rackvet.cli import completion
from rackvet.model.choices import Choices
from rackvet.model.moments import LookBack, parse_date, past_moment, seconds_away

if TYPE_CHECKING:
    from rackvet.config.selection import Selection
    from rackvet.config.settings import Settings

Words = tuple[str, ...]
T = TypeVar("T")
Command = TypeVar("Command", bound=Callable[..., Any])


class _NamedPath(click.Path):
    """An empty path, as from an unset shell variable, would stand for the working directory."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":
            self.fail("the path is empty", param, ctx)
        return super().convert(value, param, ctx)


FILE = _NamedPath(path_type=Path)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def gathered(
    name: str, build: Callable[..., Any], *options: Callable[[Command], Command]
) -> Callable[[Command], Command]:
    """The command gets one argument, `name`, in place of these options: `build` makes it from those that it names."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**given: Any) -> Any:
            own = {key: given.pop(key) for key in signature(build).parameters}
            return command(**given, **{name: build(**own)})

        return together(*options)(cast(Command, gather))

    return decorate


def config_option(command: Command) -> Command:
    """Accepted before the command's name and after it."""

    def keep(context: click.Context, _: click.Parameter, path: Path | None) -> None:
        if path:
            context.meta["config"] = path

    return click.option(
        "--config", type=FILE, expose_value=False, callback=keep, help="Read the settings from this file."
    )(command)


def site_settings(**overrides: Any) -> "Settings":
    from rackvet.config.settings import load_settings

    settings = load_settings(click.get_current_context().meta.get("config"))
    return settings.model_copy(update={name: value for name, value in overrides.items() if value is not None})


def pairs(_: click.Context, parameter: click.Parameter, written: tuple[str, ...]) -> dict[str, str]:
    for pair in written:
        if not all(pair.partition("=")[:2]):
            raise click.BadParameter(f"write {pair!r} as {parameter.metavar}".removesuffix("..."))
    return dict(pair.partition("=")[::2] for pair in written)


def _time_option(read: Callable[[str], T]) -> Callable[[click.Context, click.Parameter, str | None], T | None]:
    def callback(_: click.Context, __: click.Parameter, written: str | None) -> T | None:
        try:
            return None if written is None else read(written)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _length(written: str, *, back: bool) -> float:
    if not (length := seconds_away(written, back=back)):
        raise ValueError("it has to be longer than 0")
    return length


# Each takes a length of time or a date. The first two give seconds from now, and the next two a Unix time.
seconds = _time_option(partial(_length, back=False))
seconds_or_zero = _time_option(partial(seconds_away, back=False))
start_of_period = _time_option(past_moment)
end_of_period = _time_option(partial(past_moment, end_of_day=True))
look_back = _time_option(lambda written: LookBack(_length(written, back=True), parse_date(written)))


def nodes_option(command: Command) -> Command:
    help_text = "Take these nodes, such as dgx[01-16],dgx20 or @GROUP or @PARTITION."
    return click.option("-w", "--nodes", "include", metavar="NODESET", multiple=True, help=help_text)(command)


def selection_options(command: Command) -> Command:
    def build(inventory: Path | None, include: Words, exclude: Words, job: str | None, local: bool) -> "Selection":
        from rackvet.config.selection import Selection

        return Selection(inventory, include, exclude, local, job)

    return gathered(
        "selection",
        build,
        click.option("-i", "--inventory", type=FILE, help="Take the nodes from this Ansible inventory."),
        nodes_option,
        click.option("-x", "--exclude", metavar="NODESET", multiple=True, help="Leave out these nodes."),
        click.option("--job", metavar="ID", help="Take the nodes of this Slurm or Kubernetes job."),
        click.option("--local", is_flag=True, help="Check this machine, without SSH."),
    )(command)


def var_option(command: Command) -> Command:
    return click.option(
        "--var", "variables", metavar="KEY=VALUE", multiple=True, callback=pairs, help="Set a runbook variable."
    )(command)


def choice_options(command: Command) -> Command:
    def build(only: Words, skip: Words, variables: dict[str, str], profile: str | None) -> Choices:
        return Choices(only, skip, variables, profile)

    return gathered(
        "choices",
        build,
        click.option(
            "--only",
            metavar="GLOB",
            multiple=True,
            shell_complete=completion.check_ids,
            help="Run only these checks, and those that they need.",
        ),
        click.option(
            "--skip", metavar="GLOB", multiple=True, shell_complete=completion.check_ids, help="Leave out these checks."
        ),
        var_option,
        click.option("--profile", metavar="NAME", help="Judge every node as this model, such as dgx-h100."),
    )(command)


def connection_options(command: Command) -> Command:
    """The command gets `deadline`, which counts from its start, and a `connection` for `site_settings`."""

    @wraps(command)
    def within_deadline(**arguments: Any) -> Any:
        from rackvet.model.deadline import whole_command

        with whole_command(arguments["deadline"]):
            return command(**arguments)

    bounded = cast(Command, within_deadline)
    transports = click.Choice(["ssh", "openssh", "ansible", "srun", "clush"], case_sensitive=False)
    return gathered(
        "connection",
        lambda transport, ssh_config, fanout: {"transport": transport, "ssh_config": ssh_config, "fanout": fanout},
        click.option("--transport", type=transports, help="How to reach the nodes.  [default: ssh]"),
        click.option("--ssh-config", type=FILE, help="Use this file in place of ~/.ssh/config."),
        click.option(
            "--fanout", type=click.IntRange(1), metavar="N", help="Check this many nodes at a time.  [default: 64]"
        ),
        click.option(
            "--deadline",
            metavar="TIME",
            callback=seconds,
            help="Stop after this time, such as 10m. Unfinished checks are then unknown.",
        ),
    )(bounded)
