from goalroom.cli import views
from goalroom.cli.commands import tree
from goalroom.cli.commands.todo import command, todo_argument
from goalroom.cli.common import goal_options, run, show
from goalroom.cli.todo_refs import ref
from goalroom.ops.planning.todo_views import get_goal_todos

command.add_command(tree.command)


@command.command("show")
@todo_argument
@goal_options
def show_one(todo: str) -> None:
    """Show one TODO in full."""
    result = run(get_goal_todos, or_latest=True, **ref(todo))
    show(result, views.todo_detail(result.todos[0]) if result.todos else views.NO_GOAL)
