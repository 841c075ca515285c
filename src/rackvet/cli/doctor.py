from typing import TYPE_CHECKING, Any

import click

from rackvet.cli import completion
from rackvet.cli.options import config_option, connection_options, selection_options, site_settings
from rackvet.cli.output import progress, show, warn
from rackvet.model.choices import Choices

if TYPE_CHECKING:
    from rackvet.config.selection import Selection


@click.command("doctor")
@click.argument("runbook", default="audit", shell_complete=completion.runbooks)
@click.option("--sudoers", is_flag=True, help="Print the sudoers rules that the probes need, and nothing else.")
@selection_options
@connection_options
@config_option
def command(
    runbook: str, sudoers: bool, selection: "Selection", connection: dict[str, Any], deadline: float | None
) -> int:
    """Find the checks that cannot look, and say how to fix that.

    It tries the checks of RUNBOOK, or of the audit. It runs no load test, but looks for their tools. It stores nothing,
    and exits 3 if any check could not look.

    \b
    Examples:
      rackvet doctor -w 'dgx[01-02]'
      rackvet doctor --sudoers > rackvet.sudoers
    """
    from rackvet.adopt.doctor import diagnose, passive_part
    from rackvet.adopt.sudoers import plan_lookup, sudoers_rules
    from rackvet.config.settings import settings_path
    from rackvet.engine.audit import run_plan
    from rackvet.engine.node_variables import unheeded_variables
    from rackvet.engine.plan import prepare

    settings = site_settings(**connection)
    plan = prepare(runbook, selection, Choices(), settings)
    for notice in unheeded_variables(plan.runbook, plan.nodes, plan.inventory):
        warn(notice)
    tried = plan_lookup(plan) if sudoers else passive_part(plan)
    with progress(len(plan.nodes)) as advance:
        run = run_plan(tried, settings, seconds=deadline, on_node_done=advance, store=False, warn=warn).run
    if run.interrupted:
        return 130
    settings_file = settings_path(click.get_current_context().meta.get("config"))
    text, exit_code = (sudoers_rules(plan, run), 0) if sudoers else diagnose(plan, run, settings_file)
    return exit_code if show(text) else 3
