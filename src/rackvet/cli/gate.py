import os
import time
from typing import TYPE_CHECKING

import click

from rackvet.cli.options import choice_options, config_option, seconds, site_settings
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError

if TYPE_CHECKING:
    from rackvet.engine.gate import Decision

_ACTING_SECONDS = 17  # what a hook gets beyond its budget, to drain or resume
_HEALTH_CHECK_SECONDS = 55  # Slurm kills that program after 60


@click.command("gate")
@click.option(
    "--budget",
    metavar="TIME",
    default="5s",
    show_default=True,
    callback=seconds,
    help="Answer within this time. Checks that are still running are then unknown.",
)
@click.option(
    "--hook",
    type=click.Choice(["prolog", "epilog", "health-check"], case_sensitive=False),
    help="Run as this Slurm hook, and drain the node if it is unfit. health-check also resumes it once it is well.",
)
@click.option("--observe", is_flag=True, help="Only log what it would do, and always exit 0.")
@click.option("--runbook", default="preflight", show_default=True, help="Run the checks of this runbook.")
@click.option("--load", metavar="CHECK", help="If nothing else fails, also run this check, which loads the idle node.")
@choice_options
@config_option
def command(budget: float, hook: str | None, observe: bool, runbook: str, load: str | None, choices: Choices) -> int:
    """Check this node before or after a job.

    Run it from a Slurm Prolog, Epilog or health check, or in a Kubernetes init container. It writes one line to stdout
    and syslog.

    It exits 1 only if this node has definitely failed. So that a mistake drains no node, it exits 0 after an unknown
    result, a fault of the whole cluster, a timeout, bad settings or a crash. With --hook, it also exits 0 if too many
    nodes are drained already.

    \b
    Examples:
      rackvet gate --observe
      rackvet gate --budget 8s --skip gpu.idle
      rackvet gate --hook health-check --budget 38s
    """
    if hook == "health-check":
        if load:
            raise click.UsageError("a health check runs beside jobs, so it takes no --load")
        budget = min(budget, _HEALTH_CHECK_SECONDS - _ACTING_SECONDS)
    ends = time.monotonic() + budget
    from rackvet.report.gate_line import keep_gate

    def look(no_jobs: bool = False) -> "Decision":
        from rackvet.engine.gate import check_this_node
        from rackvet.model.deadline import OutOfTime, time_limit

        job_gpus = None if no_jobs else _job_gpus(hook, observe)
        try:
            with time_limit(ends - time.monotonic()):  # a plugin's regular expression would stall keep_gate's timer
                return check_this_node(runbook, choices, site_settings(), ends, job_gpus, load)
        except OutOfTime:
            raise ConfigError("the budget was spent") from None

    def look_and_act() -> "Decision":
        from rackvet.repair.health_loop import Hook

        return Hook(str(hook), site_settings()).run(look, ends)

    if hook and not observe:
        return keep_gate(look_and_act, ends + _ACTING_SECONDS, observe=False)
    return keep_gate(look, ends, observe=observe)


def _job_gpus(hook: str | None, observe: bool) -> list[int] | None:
    """None where a job is taken to have the whole node. A health check runs beside jobs, and has no GPU of its own."""
    if os.environ.keys() & {"SLURMD_NODENAME", "SLURM_JOB_ID"}:
        return [int(word) for word in os.environ.get("SLURM_JOB_GPUS", "").split(",") if word.isdecimal()]
    is_on_a_timer = observe and not hook and "KUBERNETES_SERVICE_HOST" not in os.environ  # as from cron
    return [] if is_on_a_timer or hook == "health-check" else None
