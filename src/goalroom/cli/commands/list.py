import click

from goalroom.cli import views
from goalroom.cli.common import json_option, plain, run, show
from goalroom.ops.planning.goal_views import GoalRow, get_goals


@click.command("list")
@click.option("--all", "everything", is_flag=True, help="Every goal, and not only the newest page.")
@json_option
def command(everything: bool = False) -> None:
    """List goals in every scope, newest first."""
    listing = run(get_goals)
    while everything and listing.cursor:
        page = run(get_goals, cursor=listing.cursor)
        listing.goals += page.goals
        listing.cursor = page.cursor
    lines = [_line(row) for row in listing.goals]
    if listing.cursor:
        lines.append(views.dim(f"{listing.total_count - len(lines)} more; --all shows them"))
    show(listing, "\n".join(lines) or views.NO_GOAL)


def _line(row: GoalRow) -> str:
    counts = views.dim(f"rev {row.revision}  todos {row.todos}")
    scope = f"[{plain(row.scope_label or row.scope)}]"
    return "  ".join([row.goal_id, scope, views.coloured(row.status), counts, plain(row.objective)])
