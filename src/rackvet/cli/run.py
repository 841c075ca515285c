from pathlib import Path

import click

from rackvet.cli.options import choice_options, config_option, connection_options, selection_options, site_settings
from rackvet.cli.output import Output, progress, report_options, show, warn


@click.command("run")
@click.argument("runbook")
@selection_options
@choice_options
@connection_options
@report_options
@click.option("-q", "--quiet", is_flag=True, help="Print only what has changed, so that cron mails only news.")
@click.option("--dry-run", is_flag=True, help="Print every command, and connect to nothing.")
@config_option
def command(
    runbook: str,
    inventory: Path | None,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    job: str | None,
    local: bool,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    variables: dict[str, str],
    profile: str | None,
    transport: str | None,
    ssh_config: Path | None,
    fanout: int | None,
    deadline: float | None,
    format_name: str,
    files: tuple[Path, ...],
    strict: bool,
    quiet: bool,
    dry_run: bool,
) -> int:
    """Run a runbook's checks on the nodes.

    RUNBOOK is a file, or the name of a shipped runbook.

    \b
    Examples:
      rackvet run audit -i hosts.ini
      rackvet run audit -w 'dgx[01-32]' --only 'gpu.*' -o report.json
      rackvet run audit --job 4711
      rackvet run audit --local --var cuda=12.8
    """
    from rackvet.config.selection import Selection
    from rackvet.engine.audit import run_plan
    from rackvet.engine.plan import Choices, prepare
    from rackvet.report.commands import describe_plan
    from rackvet.report.notify import notify

    output = Output(format_name, files, strict)
    settings = site_settings(transport=transport, ssh_config=ssh_config, fanout=fanout)
    selection = Selection(inventory, include, exclude, local, job)
    plan = prepare(runbook, selection, Choices(only, skip, variables, profile), settings)
    if dry_run:
        show(describe_plan(plan))
        return 0
    with progress(len(plan.nodes), quiet=quiet) as advance:
        recording = run_plan(plan, settings, seconds=deadline, on_node_done=advance, warn=warn)
    try:
        return output.deliver(recording, quiet=quiet)
    finally:  # the history now has this news as told
        notify(recording.run, settings, warn)
