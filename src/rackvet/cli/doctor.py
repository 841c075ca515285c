from pathlib import Path

import click

from rackvet.cli import completion
from rackvet.cli.options import config_option, connection_options, selection_options, site_settings
from rackvet.cli.output import progress, show


@click.command("doctor")
@click.argument("runbook", default="audit", shell_complete=completion.runbooks)
@click.option("--sudoers", is_flag=True, help="Print the sudoers rules that the probes need, and nothing else.")
@selection_options
@connection_options
@config_option
def command(
    runbook: str,
    sudoers: bool,
    inventory: Path | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    job: str | None,
    local: bool,
    transport: str | None,
    ssh_config: Path | None,
    fanout: int | None,
    deadline: float | None,
) -> int:
    """Say what works, which checks would be blind, and how to fix that.

    It tries the passive checks of RUNBOOK (the audit unless given), and stores nothing. Exits 3 if any is blind.

    \b
    Examples:
      rackvet doctor -w 'dgx[01-02]'
      rackvet doctor --sudoers > rackvet.sudoers
    """
    from rackvet.adopt.doctor import diagnose, passive_part
    from rackvet.adopt.sudoers import plan_lookup, sudoers_rules
    from rackvet.config.selection import Selection
    from rackvet.config.settings import settings_path
    from rackvet.engine.looking import look
    from rackvet.engine.plan import Choices, prepare

    settings = site_settings(transport=transport, ssh_config=ssh_config, fanout=fanout)
    plan = prepare(runbook, Selection(inventory, include, exclude, local, job), Choices(), settings)
    with progress(len(plan.nodes)) as advance:
        run = look(
            plan_lookup(plan) if sudoers else passive_part(plan), settings, seconds=deadline, on_node_done=advance
        )
    if run.interrupted:
        return 130
    settings_file = settings_path(click.get_current_context().meta.get("config"))
    text, exit_code = (sudoers_rules(plan, run), 0) if sudoers else diagnose(plan, run, settings_file)
    return exit_code if show(text) else 3
