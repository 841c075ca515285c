import sys
from pathlib import Path

import click

from rackvet.cli.options import FILE
from rackvet.cli.output import show, warn
from rackvet.model.errors import ConfigError


@click.command("demo", context_settings={"allow_interspersed_args": False})
@click.option(
    "--nodes", type=click.IntRange(1, 256), default=16, show_default=True, metavar="N", help="Simulate this many nodes."
)
@click.option("--profile", default="dgx-h100", show_default=True, metavar="NAME", help="Simulate this model of server.")
@click.option("--healthy", is_flag=True, help="Plant no fault.")
@click.option(
    "--workload",
    is_flag=True,
    help="Simulate a training job, and triage it. Only the faults that you name are planted.",
)
@click.option(
    "--fault",
    "faults",
    metavar="NODE:NAME",
    multiple=True,
    help="Plant this fault in place of the usual ones. NODE may be `all`.",
)
@click.option("--list-faults", is_flag=True, help="List the faults, and the check that finds each.")
@click.option("--plant", metavar="NODE:NAME", multiple=True, help="From inside a running demo: add a fault.")
@click.option("--mend", metavar="NODE:NAME", multiple=True, help="From inside a running demo: remove a fault.")
@click.option("-o", "--output", "files", type=FILE, multiple=True, help="Also write the report to this file.")
@click.argument("program", metavar="[-- COMMAND...]", nargs=-1, type=click.UNPROCESSED)
def command(
    nodes: int,
    profile: str,
    healthy: bool,
    workload: bool,
    faults: tuple[str, ...],
    list_faults: bool,
    plant: tuple[str, ...],
    mend: tuple[str, ...],
    files: tuple[Path, ...],
    program: tuple[str, ...],
) -> int:
    """Audit a simulated cluster on this machine.

    With a COMMAND, it runs that in place of the audit, and returns its exit code. Any rackvet that the command starts
    sees the simulated cluster and a throwaway history. Only `gate` and --local still look at this machine.

    \b
    Examples:
      rackvet demo
      rackvet demo --fault dgx03:xid-79 -- rackvet run audit --format json
      rackvet demo --workload --fault dgx07:straggler
      rackvet demo --healthy -- bash
    """
    from rackvet_sim import demo

    if healthy and faults:
        raise click.UsageError("--healthy does not go with --fault")
    if files and program:
        raise click.UsageError("-o does not go with a COMMAND; give it to that command")
    try:
        if list_faults:
            show(demo.list_faults())
            return 0
        if plant or mend:
            demo.change_running_demo(plant, mend)
            return 0
        chosen = faults if healthy or workload or faults else None
        with demo.running(nodes, profile.lower(), chosen, workload=workload) as cluster:
            warn(cluster.introduction)
            # All the nodes share this machine's cores, so they get longer than real ones would.
            look = ["triage", "--deadline=2m"] if cluster.has_job else ["run", "audit"]
            usual = [sys.executable, "-m", "rackvet", *look, *(f"--output={path}" for path in files)]
            exit_code = cluster.run(program or usual)
    except demo.DemoError as error:
        raise ConfigError(str(error)) from None
    return 0 if not program and exit_code == 1 else exit_code
