import click

from goalroom.cli.common import json_option, run, show
from goalroom.ops.upkeep import Compact, compact_store


@click.command("compact")
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    default=Compact().keep,
    show_default=True,
    help="Events to leave for `goalroom log`.",
)
@json_option
def command(keep: int) -> None:
    """Archive old events behind a baseline. Agents can keep working meanwhile."""
    result = run(compact_store, keep=keep)
    show(
        result,
        f"Archived {result.archived:,} events."
        if result.archived
        else f"Nothing to archive: at most {keep:,} events are live.",
    )
