import time
from typing import TYPE_CHECKING

import click

from rackvet.cli.options import choice_options, config_option, seconds, site_settings
from rackvet.model.choices import Choices
from rackvet.model.errors import ConfigError

if TYPE_CHECKING:
    from rackvet.engine.gate import Decision


@click.command("gate")
@click.option("--budget", metavar="TIME", default="5s", show_default=True, callback=seconds, help="Answer by then.")
@click.option("--observe", is_flag=True, help="Only log what it would do, and always exit 0.")
@click.option("--runbook", default="preflight", show_default=True, help="Take the checks from here.")
@choice_options
@config_option
def command(budget: float, observe: bool, runbook: str, choices: Choices) -> int:
    """Check this node before or after a job.

    For a Slurm Prolog or Epilog, or a Kubernetes init container. It writes one line to stdout and syslog, and exits 1
    only for a definite failure of this node. All else exits 0: an unknown, a fault of the whole cluster, a spent
    budget, bad settings or usage, and a crash.

    \b
    Examples:
      rackvet gate --observe
      rackvet gate --budget 8s --skip gpu.idle
    """
    ends = time.monotonic() + budget
    from rackvet.report.gate_line import keep_gate

    def decide() -> "Decision":
        from rackvet.engine.gate import check_this_node
        from rackvet.model.deadline import OutOfTime, time_limit

        try:
            with time_limit(ends - time.monotonic()):  # a plugin's regular expression would stall keep_gate's timer
                return check_this_node(runbook, choices, site_settings(), ends)
        except OutOfTime:
            raise ConfigError("the budget was spent") from None

    return keep_gate(decide, ends, observe=observe)
