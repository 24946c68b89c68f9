from collections.abc import Iterator
from typing import get_args

import click

from goalroom.cli import views
from goalroom.cli.common import goal_options, run, show, wants_json
from goalroom.core.planning.todos import TodoStatus
from goalroom.ops.planning.todo_views import TodoList, get_goal_todos


@click.command("tree")
@click.option("--status", type=click.Choice(get_args(TodoStatus)), metavar="STATUS", help="Only these TODOs.")
@goal_options
def command(status: TodoStatus | None = None) -> None:
    """Show the TODO tree. Exits with 1 if there is no goal."""
    first = run(get_goal_todos, status=status, or_latest=True)
    if first.summary is None:
        show(first, views.NO_GOAL)
        raise SystemExit(1)
    if wants_json():
        first.todos = [row for page in _pages(first, status) for row in page.todos or ()]
        first.cursor = None
        show(first, "")
        return
    click.echo(f"{click.style('todo tree', bold=True)} — {views.progress(first.summary)}")
    for page in _pages(first, status):
        lines = ("  " * row.todo_path.count(".") + views.todo_line(row) for row in page.todos or ())
        click.echo("\n".join(lines) or "(no todos)")


def _pages(page: TodoList, status: TodoStatus | None) -> Iterator[TodoList]:
    yield page
    while page.cursor:
        yield (page := run(get_goal_todos, goal_id=page.goal_id, status=status, cursor=page.cursor))
