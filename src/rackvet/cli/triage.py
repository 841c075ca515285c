import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from rackvet.cli.options import (
    choice_options,
    config_option,
    connection_options,
    look_back,
    seconds,
    selection_options,
    site_settings,
)
from rackvet.cli.output import Output, progress, report_options, show, warn
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError
from rackvet.model.moments import LookBack

if TYPE_CHECKING:
    from rackvet.config.selection import Selection


@click.command("triage")
@click.option(
    "--log",
    "logs",
    metavar="FILE...",
    multiple=True,
    help="Read the job's output from these files or folders, or - for stdin. This needs no cluster.",
)
@click.argument("more_logs", nargs=-1, metavar="")
@selection_options
@click.option(
    "--since",
    metavar="TIME",
    callback=look_back,
    help="Read the nodes' logs from this date, or this long ago.  [default: the job's start, or 1h]",
)
@click.option("--sample", metavar="TIME", callback=seconds, help="Watch the nodes this long.  [default: 10s]")
@click.option("--runbook", default="triage", metavar="FILE", help="Use this runbook, which has to extend triage.")
@choice_options
@connection_options
@report_options
@click.option("--dry-run", is_flag=True, help="Print every command, and connect to no node.")
@config_option
def command(
    logs: tuple[str, ...],
    more_logs: tuple[str, ...],
    selection: "Selection",
    since: LookBack | None,
    sample: float | None,
    runbook: str,
    choices: Choices,
    connection: dict[str, Any],
    deadline: float | None,
    output: Output,
    dry_run: bool,
) -> int:
    """Find the node that makes a job slow, hung or dead.

    It only reads, so it is safe beside the running job. It watches all nodes at once, and answers within the sample
    time plus 20 s. It exits 1 if a node or the fabric is to blame.

    \b
    Examples:
      rackvet triage --job 4711
      rackvet triage --log slurm-4711.out
      rackvet triage --job 4711_3 --sample 30s -o triage.html
      rackvet triage -w 'dgx[01-32]' --since 2h
    """
    from rackvet.engine.job_files import triage_files
    from rackvet.engine.plan import Plan, prepare
    from rackvet.engine.triage import run_triage
    from rackvet.report.commands import describe_plan
    from rackvet.scheduler.reading import requeue_notices

    if more_logs and not logs:
        raise click.UsageError(f"unexpected argument {more_logs[0]!r}; give a job with --job, or its output with --log")
    if "" in (logs := (*logs, *more_logs)):
        raise click.UsageError("--log: the path is empty")
    settings = site_settings(**connection)
    if logs and not (selection.job is not None or selection.include or selection.inventory or selection.local):
        return output.deliver(triage_files(logs, choices, settings, runbook))
    selection = replace(selection, failed_attempt=True)

    def planned(end: float) -> Plan:
        back = since.seconds_before(end) if since else None
        if back is not None and back <= 0:
            raise ConfigError("--since: the job had ended by then")
        times = {name: f"{value:.3f}s" for name, value in (("since", back), ("sample", sample)) if value}
        return prepare(runbook, selection, replace(choices, variables={**choices.variables, **times}), settings)

    plan = planned(time.time())
    if since and since.date and plan.job and plan.job.ended:  # the check counts back from there
        plan = planned(plan.job.ended)
    for notice in requeue_notices(plan.job):
        warn(notice)
    if dry_run:
        show(describe_plan(plan))
        return 0
    with progress(len(plan.nodes)) as advance:
        recording = run_triage(
            plan, settings, logs=logs, fanout=connection["fanout"], seconds=deadline, on_node_done=advance, warn=warn
        )
    return output.deliver(recording)
