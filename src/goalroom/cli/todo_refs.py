"""A TODO as a command-line argument: its path or its id."""

from contextlib import suppress
from typing import Any

import click

from goalroom.cli.common import plain, run
from goalroom.core.refusal import Refusal


def ref(todo: str | None) -> dict[str, Any]:
    return {} if todo is None else {"todo_id" if todo.startswith("todo") else "todo_path": todo}


def complete_todo(context: click.Context, parameter: click.Parameter, typed: str) -> list[Any]:
    from click.shell_completion import CompletionItem

    from goalroom.ops.planning.todo_views import get_goal_todos

    with suppress(Refusal), context:
        rows = run(get_goal_todos).todos or []
        return [
            CompletionItem(row.todo_path, help=plain(row.title))
            for row in rows
            if row.todo_path.startswith(typed)
        ]
    return []
