import click

from goalroom.cli import views
from goalroom.cli.common import goal_options, run, show
from goalroom.ops.review.gate import get_hud, get_status


@click.command("status")
@click.option("--line", is_flag=True, help="One line for a status bar, and nothing without an open goal.")
@goal_options
def command(line: bool = False) -> None:
    """Show the goal, its checks and its review. Exits with 1 if there is no goal."""
    if line:
        hud = run(get_hud)
        show(hud, "  ".join(hud.lines))
        return
    result = run(get_status)
    show(result, views.status(result))
    if result.goal is None:
        raise SystemExit(1)
