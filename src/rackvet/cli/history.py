from contextlib import suppress

import click

from rackvet.cli.options import config_option, nodes_option, site_settings, start_of_period
from rackvet.cli.output import answer_option, show_answer
from rackvet.model.errors import ConfigError


@click.command("history")
@nodes_option
@click.option("--lemons", is_flag=True, help="Rank the nodes and GPUs whose trouble keeps coming back.")
@click.option(
    "--since", metavar="DATE", callback=start_of_period, help="Look back only to this date, or by a length such as 28d."
)
@click.option("--runbook", metavar="NAME", help="List only the runs of this runbook.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    default=20,
    show_default=True,
    help="List at most this many.",
)
@click.option("--measure", is_flag=True, help="Work out the measurements of runs that an older rackvet stored.")
@answer_option
@config_option
def command(
    include: tuple[str, ...],
    lemons: bool,
    since: float | None,
    runbook: str | None,
    limit: int,
    measure: bool,
    format_name: str,
) -> None:
    """List the stored runs, and what rackvet did to the nodes.

    With -w, it shows when each node's findings began and cleared.

    \b
    Examples:
      rackvet history
      rackvet history -w dgx03
      rackvet history --lemons --since 28d
    """
    from rackvet.repair.hook_record import catch_up
    from rackvet.report import history
    from rackvet.report.journal_view import with_journal
    from rackvet.store.journal_table import load_journal
    from rackvet.store.node_history import load_events, load_histories, rank_lemons
    from rackvet.store.runs import list_runs
    from rackvet.store.waiting import caught_up

    if runbook and (include or lemons):
        raise click.UsageError("--runbook narrows the list of runs, and does not go with -w or --lemons")
    database = caught_up()
    if measure:
        from rackvet.engine.measuring import measure_old_runs

        count = measure_old_runs(database, site_settings())
        show_answer(({"measured": count}, f"Runs that now have measurements too: {count}."), format_name)
        return
    oldest = since or 0
    nodes = None
    if include:
        from rackvet.scheduler.reading import named_nodes

        nodes = named_nodes(include, site_settings())
    with suppress(ConfigError):  # the history can be read without the settings
        catch_up(database, site_settings())
    journal = load_journal(database, nodes)
    if lemons:
        answer = history.lemons(rank_lemons(load_events(database, oldest, nodes), journal)[:limit])
    elif nodes:
        if not (histories := load_histories(database, nodes, oldest)):
            raise ConfigError(f"no stored run has {', '.join(include)}")
        answer = history.histories(histories)
    else:
        answer = history.runs([run for run in list_runs(database, limit, runbook) if run.started.timestamp() >= oldest])
    if not lemons:
        entries = [entry for entry in journal if entry.started.timestamp() >= oldest]
        answer = with_journal(answer, entries[-limit:])
    show_answer(answer, format_name)
