from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rackvet.cli.options import FILE, config_option, connection_options, selection_options, site_settings
from rackvet.cli.output import progress, show, warn

if TYPE_CHECKING:
    from rackvet.config.selection import Selection


@click.command("init")
@click.argument("folder", type=FILE, default="rackvet-site")
@selection_options
@connection_options
@config_option
def command(folder: Path, selection: "Selection", connection: dict[str, Any], deadline: float | None) -> int:
    """Look at the cluster, and write its first settings.

    The settings, an inventory and a runbook go to FOLDER, or to rackvet-site, for you to review. Nothing is
    overwritten. If you name no nodes, it takes them from Slurm or Kubernetes.

    \b
    Examples:
      rackvet init
      rackvet init -w 'dgx[01-32]' ~/.config/rackvet
    """
    from rackvet.adopt.init import plan_survey, with_scheduler, write_site
    from rackvet.engine.audit import run_plan

    settings = with_scheduler(site_settings(**connection), selection)
    plan = plan_survey(folder, selection, settings)
    with progress(len(plan.nodes)) as advance:
        run = run_plan(plan, settings, seconds=deadline, on_node_done=advance, store=False, warn=warn).run
    if run.interrupted:
        return 130
    return 0 if show(write_site(folder, plan, run, settings)) else 3
