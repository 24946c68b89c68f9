from typing import get_args

import click

from goalroom.cli import views
from goalroom.cli.common import as_option, json_option, run, show
from goalroom.core.seats import TeamRole
from goalroom.ops import seats

role_option = click.option(
    "--role", required=True, type=click.Choice(get_args(TeamRole), case_sensitive=False)
)
parent_option = click.option("--parent", metavar="NAME", help="The seat that it works for.")


@click.group("seat")
def command() -> None:
    """Add seats and arrange them into a team."""


def _show(result: seats.SeatChanged) -> None:
    under = f" under {result.parent}" if result.parent else ""
    show(result, f"{result.seat}: {result.role}{under}")


@command.command()
@click.argument("name")
@role_option
@parent_option
@as_option
@json_option
def add(name: str, role: TeamRole, parent: str | None) -> None:
    """Add a seat, which an agent occupies with `goalroom mcp --as NAME`."""
    _show(run(seats.add_seat, name=name, role=role, parent=parent))


@command.command("set")
@click.argument("name")
@role_option
@parent_option
@as_option
@json_option
def set_(name: str, role: TeamRole, parent: str | None) -> None:
    """Change a seat's role and parent, for instance to join a running agent to a team."""
    _show(run(seats.set_seat, name=name, role=role, parent=parent))


@command.command("list")
@json_option
def list_() -> None:
    """List the seats, and which have a live holder."""
    listing = run(seats.get_seats)
    while listing.cursor:
        page = run(seats.get_seats, cursor=listing.cursor)
        listing.seats += page.seats
        listing.cursor = page.cursor
    width = max((len(row.name) for row in listing.seats), default=0)
    lines = [
        f"{click.style('●', fg='green') if row.held else '○'} {row.name.ljust(width)}  {row.role}"
        + views.dim((f" under {row.parent}" if row.parent else "") + (f" on {row.host}" if row.host else ""))
        for row in listing.seats
    ]
    show(listing, "\n".join(lines) or "No seats yet. An agent gets one when it first writes.")
