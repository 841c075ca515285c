from typing import TYPE_CHECKING, Any

import click

from rackvet.cli import completion
from rackvet.cli.options import choice_options, config_option, connection_options, selection_options, site_settings
from rackvet.cli.output import Output, report_options, show, warn
from rackvet.cli.stages import run_with_progress
from rackvet.model.choices import Choices

if TYPE_CHECKING:
    from rackvet.config.selection import Selection


@click.command("run")
@click.argument("runbook", required=False, shell_complete=completion.runbooks)
@selection_options
@choice_options
@connection_options
@report_options
@click.option("-q", "--quiet", is_flag=True, help="Print only what has changed, so that cron mails only news.")
@click.option("--dry-run", is_flag=True, help="Print every command, and connect to no node.")
@click.option("--resume", metavar="RUN", help="Finish a burn-in whose rackvet was killed. Give no RUNBOOK with it.")
@config_option
def command(
    runbook: str | None,
    selection: "Selection",
    choices: Choices,
    connection: dict[str, Any],
    deadline: float | None,
    output: Output,
    quiet: bool,
    dry_run: bool,
    resume: str | None,
) -> int:
    """Run a runbook's checks on the nodes.

    RUNBOOK is a YAML file, or one of the shipped runbooks:

    \b
      audit      every check that only reads; safe beside jobs
      preflight  the quick checks, before a job
      fabric     InfiniBand cables, links and optics
      selftest   a short load on idle GPUs that needs only the driver
      burn-in    hours of load, for new or repaired nodes

    \b
    Examples:
      rackvet run audit -i hosts.ini
      rackvet run audit -w 'dgx[01-32]' --only 'gpu.*' -o report.json
      rackvet run audit --job 4711
      rackvet run audit --local --var cuda=12.8
      rackvet run burn-in -w 'dgx[05-08]' --var duration=4h -o certificate.html
      rackvet run --resume last
    """
    from rackvet.config.selection import Selection
    from rackvet.engine.continue_run import prepare_again
    from rackvet.engine.node_variables import unheeded_variables
    from rackvet.engine.plan import prepare
    from rackvet.report.commands import describe_plan
    from rackvet.report.notify import notify
    from rackvet.scheduler.reading import requeue_notices

    settings = site_settings(**connection)
    if resume is not None:
        if runbook or selection != Selection() or choices != Choices():
            raise click.UsageError("--resume goes on with the run's own runbook, nodes and variables; leave them out")
        plan, settings, resumed = prepare_again(resume, settings, **connection)
    elif runbook is not None:
        plan, resumed = prepare(runbook, selection, choices, settings), None
    else:
        raise click.UsageError("name a RUNBOOK, such as audit")
    for notice in () if quiet else unheeded_variables(plan.runbook, plan.nodes, plan.inventory):
        warn(notice)
    for notice in requeue_notices(plan.job):
        warn(notice)
    if dry_run:
        show(describe_plan(plan))
        return 0
    if plan.cluster and plan.cluster.scheduler == "slurm":
        from rackvet.repair.hook_record import record
        from rackvet.store.database import Database

        record(Database(patience=1, warn=warn), plan.cluster.nodes)
    recording = run_with_progress(plan, settings, deadline, quiet=quiet, resumed=resumed)
    try:
        return output.deliver(recording, quiet=quiet)
    finally:  # the history now has this news as told
        notify(recording.run, settings, warn)
