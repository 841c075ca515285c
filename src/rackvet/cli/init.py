from pathlib import Path

import click

from rackvet.cli.options import FILE, config_option, connection_options, selection_options, site_settings
from rackvet.cli.output import progress, show


@click.command("init")
@click.argument("folder", type=FILE, default="rackvet-site")
@selection_options
@connection_options
@config_option
def command(
    folder: Path,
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
    """Look at the cluster, and write settings, an inventory and a runbook.

    They go to FOLDER (rackvet-site unless given) for review, and nothing is overwritten. With no nodes named, they
    come from Slurm or Kubernetes.

    \b
    Examples:
      rackvet init
      rackvet init -w 'dgx[01-32]' ~/.config/rackvet
    """
    from rackvet.adopt.init import plan_survey, with_scheduler, write_site
    from rackvet.config.selection import Selection
    from rackvet.engine.looking import look

    selection = Selection(inventory, include, exclude, local, job)
    settings = with_scheduler(site_settings(transport=transport, ssh_config=ssh_config, fanout=fanout), selection)
    plan = plan_survey(folder, selection, settings)
    with progress(len(plan.nodes)) as advance:
        run = look(plan, settings, seconds=deadline, on_node_done=advance)
    if run.interrupted:
        return 130
    return 0 if show(write_site(folder, plan, run, settings)) else 3
