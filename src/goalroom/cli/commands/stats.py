import click

from goalroom.cli import views
from goalroom.cli.common import json_option, run, show
from goalroom.ops.views.history import get_stats


@click.command("stats")
@json_option
def command() -> None:
    """Count goals, TODOs, seats and events."""
    stats = run(get_stats)
    rows = [
        (
            "goals",
            " · ".join(f"{count:,} {views.coloured(status)}" for status, count in stats.goals.items()) or "0",
        ),
        ("todos", f"{stats.todos_closed:,}/{stats.todos_total:,} closed"),
        ("seats", f"{stats.seats:,}"),
        ("events", f"{stats.events:,}"),
        ("receipts", f"{stats.receipts:,}"),
    ]
    show(stats, views.fields(rows))
