import click

from rackvet.cli.options import Words, config_option, nodes_option, site_settings, start_of_period
from rackvet.cli.output import show, show_answer, warn
from rackvet.model.errors import ConfigError


@click.command("query")
@click.argument("fields", metavar="[FIELD]...", nargs=-1)
@click.option(
    "--where",
    metavar="EXPR",
    multiple=True,
    help="Keep the rows that meet this: a field, one of = != < <= > >= ~ !~, and a value.",
)
@nodes_option
@click.option("--at", metavar="RUN|DATE", help="Answer with what was known after this run, or on this date.")
@click.option(
    "--since",
    metavar="DATE",
    callback=start_of_period,
    help="Show each change since this date, or within a length such as 28d.",
)
@click.option(
    "--format",
    "format_name",
    type=click.Choice(("text", "json", "csv"), case_sensitive=False),
    default="text",
    help="The format to print.",
)
@config_option
def command(fields: Words, where: Words, include: Words, at: str | None, since: float | None, format_name: str) -> None:
    """Look up versions, serials and counters in the history.

    It connects to no node. With no FIELD, it lists the fields.

    \b
    Examples:
      rackvet query gpu.vbios
      rackvet query gpu.serial --where 'gpu.remapped_rows>0'
      rackvet query node.kernel --at 2026-12-01 --format csv
      rackvet query gpu.serial gpu.corrected_ecc_errors -w dgx03 --since 28d
    """
    from rackvet.engine.measuring import measure_for_question
    from rackvet.engine.query import Question, answer, list_fields
    from rackvet.model.conditions import parse_condition
    from rackvet.report import query
    from rackvet.store.runs import find_moment, just_before
    from rackvet.store.waiting import caught_up

    conditions = [parse_condition(written) for written in where]
    names = [name for word in fields for name in word.lower().replace(",", " ").split()]
    nodes = None
    if include:
        from rackvet.scheduler.reading import named_nodes

        nodes = named_nodes(include, site_settings())
    database = caught_up()
    then = find_moment(database, at)
    start = None if since is None else just_before(database, since)
    if start and start.time > then.time:
        raise ConfigError("--since has to be earlier than --at")
    measure_for_question(database, site_settings, start, then)

    if not (names or conditions):
        listed = list_fields(database, nodes, then)
        show(query.fields_csv(listed)) if format_name == "csv" else show_answer(query.fields(listed), format_name)
        return
    shown = list(dict.fromkeys(names or [condition.field for condition in conditions]))
    found = answer(database, Question(shown, conditions, nodes, then, start))
    if format_name == "json":
        show_answer((query.data(found), ""), format_name)
    else:
        show(query.csv(found) if format_name == "csv" else query.text(found))
    for name, lacking in found.unmeasured.items():
        warn(f"{name} is not known for {lacking}")
