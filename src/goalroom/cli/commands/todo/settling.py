import shlex
from typing import get_args

import click

from goalroom.cli import views
from goalroom.cli.commands.todo import command, todo_argument
from goalroom.cli.common import goal_options, plain, run, show
from goalroom.cli.todo_refs import ref
from goalroom.core.planning.progress import icon
from goalroom.core.planning.todos import Policy
from goalroom.core.planning.transitions import Action
from goalroom.core.reasons import GivenCode
from goalroom.ops.planning import delegation, resolving
from goalroom.ops.planning.todo_views import get_goal_todos

code_option = click.option(
    "--code", type=click.Choice(get_args(GivenCode)), help="Kept in clear; the reason is only hashed."
)


def _show_resolved(result: resolving.Resolved) -> None:
    status = result.node_status
    show(result, f"{views.coloured(status, icon(status))} {result.todo_path}  {status}")


@command.command()
@todo_argument
@goal_options
def done(todo: str) -> None:
    """Run a TODO's checks and mark it done."""
    _show_resolved(run(resolving.complete_goal_todo, **ref(todo)))


def _with_reason(action: Action, help: str) -> None:
    @command.command(action, help=help)
    @todo_argument
    @click.argument("reason", nargs=-1, required=True)
    @code_option
    @goal_options
    def resolve(todo: str, reason: tuple[str, ...], code: GivenCode | None) -> None:
        _show_resolved(
            run(
                resolving.resolve_goal_todo,
                action=action,
                reason=" ".join(reason),
                reason_code=code,
                **ref(todo),
            )
        )


_with_reason("skip", "Close a TODO without doing it. The reviewer is shown every skip.")
_with_reason("block", "Block a TODO, taking it back if it is delegated.")
_with_reason("reopen", "Make a done, skipped or blocked TODO ready again.")


@command.command("hand-back")
@todo_argument
@click.argument("answer", nargs=-1)
@click.option("--keep", is_flag=True, help="Also add ANSWER to its criteria, where a later session finds it.")
@goal_options
def hand_back(todo: str, answer: tuple[str, ...], keep: bool) -> None:
    """Return a TODO that waits for you to the agents. Only a running agent is told your ANSWER."""
    if keep and not answer:
        raise click.UsageError("--keep needs an ANSWER.")
    text = " ".join(answer)
    result = run(resolving.hand_back_goal_todo, answer=text, criterion=text if keep else None, **ref(todo))
    _show_resolved(result)
    if answer and result.undelivered and not keep:
        found = run(get_goal_todos, **ref(todo))
        assert found.todos
        criteria = [*found.todos[0].acceptance_criteria, text]
        options = shlex.join(word for each in criteria for word in ("--criterion", each))
        edit = f"goalroom todo edit {result.todo_path} --goal {found.goal_id} {plain(options)}"
        click.echo(f"Your answer is not stored. To keep it for the next session:\n  {edit}", err=True)


@command.command()
@todo_argument
@click.argument("seat")
@click.option("--policy", type=click.Choice(get_args(Policy)))
@goal_options
def delegate(todo: str, seat: str, policy: Policy | None) -> None:
    """Give a TODO to a seat."""
    result = run(delegation.link_goal_todo_delegation, agent=seat, validation_policy=policy, **ref(todo))
    show(result, result.line())
