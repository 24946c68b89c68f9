from typing import Any, get_args

import click

from goalroom.cli.commands.todo import command, todo_argument
from goalroom.cli.common import F, goal_options, plain, run, show
from goalroom.cli.todo_refs import complete_todo, ref
from goalroom.core.planning.todos import Owner, Policy, Priority
from goalroom.ops.planning import todos


def term_options(function: F) -> F:
    def several(flag: str, name: str, metavar: str, help: str) -> Any:
        def as_list(
            context: click.Context, option: click.Parameter, values: tuple[str, ...]
        ) -> list[str] | None:
            return list(values) or None

        return click.option(flag, name, multiple=True, metavar=metavar, help=help, callback=as_list)

    options = [
        several("--check", "validation_commands", "CMD", "A command that must pass."),
        several("--criterion", "acceptance_criteria", "TEXT", "What the reviewer should find."),
        several("--evidence", "evidence_refs", "REF", "A file, a commit or a TODO id."),
        several("--after", "depends_on", "TODO", "A TODO that must be closed first."),
        several("--path", "paths", "PATH", "A file or folder that the work is in."),
        click.option("--owner", type=click.Choice(get_args(Owner)), help="subagent lets workers take it."),
        click.option("--priority", type=click.Choice(get_args(Priority))),
        click.option("--policy", "validation_policy", type=click.Choice(get_args(Policy))),
        click.option("--required/--optional", default=None),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def _look_at_checks(terms: dict[str, Any]) -> None:
    if checks := terms["validation_commands"]:
        from goalroom.cli.approving import warn_if_unapproved

        warn_if_unapproved(checks)


def _show_added(result: todos.Added) -> None:
    show(result, "\n".join(f"○ {todo.todo_path}  {plain(todo.title)}" for todo in result.created))


@command.command()
@click.argument("title", nargs=-1, required=True)
@click.option("--under", metavar="TODO", shell_complete=complete_todo, help="Its parent.")
@term_options
@goal_options
def add(title: tuple[str, ...], under: str | None, **terms: Any) -> None:
    """Add a TODO."""
    _show_added(run(todos.add_goal_todo, title=" ".join(title), parent_id=under, **terms))
    _look_at_checks(terms)


@command.command()
@todo_argument
@click.argument("titles", nargs=-1, required=True)
@goal_options
def split(todo: str, titles: tuple[str, ...]) -> None:
    """Add a child for each title."""
    _show_added(run(todos.split_goal_todo, titles=list(titles), **ref(todo)))


@command.command()
@todo_argument
@click.option("--title")
@term_options
@goal_options
def edit(todo: str, **terms: Any) -> None:
    """Change a TODO's terms. A list is replaced whole, and an empty value such as --check '' empties it."""
    result = run(todos.update_goal_todo, **ref(todo), **terms)
    show(result, f"TODO {result.todo_path} {'changed' if result.changed else 'is as it was'}")
    _look_at_checks(terms)
