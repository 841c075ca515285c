from datetime import datetime, timezone

import click

from rackvet.cli import completion
from rackvet.cli.options import config_option, site_settings
from rackvet.cli.output import answer_option, show, show_answer, warn
from rackvet.model.errors import ConfigError


@click.command("silence")
@click.argument("nodeset", required=False)
@click.argument("check", required=False, shell_complete=completion.check_ids)
@click.option("--until", metavar="TIME", help="End the silence on this date, or after a length such as 7d.")
@click.option("--reason", metavar="TEXT", help="Say why. Reports show this with the finding.")
@click.option("--list", "listing", is_flag=True, help="List the silences in force.")
@click.option("--remove", type=click.IntRange(1, 10**9), metavar="ID", help="End a silence now.")
@answer_option
@config_option
def command(
    nodeset: str | None,
    check: str | None,
    until: str | None,
    reason: str | None,
    listing: bool,
    remove: int | None,
    format_name: str,
) -> None:
    """Silence a known finding for a time.

    It stays in the report, but out of exit codes and notifications.

    CHECK is an id or a glob. A NODESET of `all` also covers cluster findings.

    \b
    Examples:
      rackvet silence dgx03 gpu.memory --until 7d --reason "RMA 4411"
      rackvet silence --list
      rackvet silence --remove 1
    """
    from rackvet.engine.silencing import make_silence
    from rackvet.report.history import silences
    from rackvet.store.database import Database
    from rackvet.store.silences import active_silences, add_silence, remove_silence

    database = Database()
    if nodeset and check and until and reason is not None and not (listing or remove):
        silence = make_silence(nodeset, check, until, reason, site_settings(), warn)
        show_answer(silences({add_silence(database, silence): silence}), format_name)
    elif nodeset or until or reason or (listing and remove):
        raise click.UsageError("give NODESET CHECK --until TIME --reason TEXT; or --list; or --remove ID")
    elif not remove:
        show_answer(silences(active_silences(database, datetime.now(timezone.utc))), format_name)
    elif remove_silence(database, remove):
        show(f"Silence {remove} is removed.")
    else:
        raise ConfigError(f"there is no silence {remove}; `rackvet silence --list` lists them")
