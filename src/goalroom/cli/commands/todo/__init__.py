from importlib import import_module

import click

from goalroom.cli.common import goal_options
from goalroom.cli.todo_refs import complete_todo

todo_argument = click.argument("todo", shell_complete=complete_todo)


class Verbs(click.Group):
    """Each file here adds its verbs as it loads, and none loads once the verb that was typed is known."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        self._load_until(cmd_name)
        return super().get_command(ctx, cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        self._load_until(None)
        return super().list_commands(ctx)

    def _load_until(self, verb: str | None) -> None:
        for file in "writing", "reading", "settling":
            if verb not in self.commands:
                import_module(f"{__name__}.{file}")


@click.group("todo", cls=Verbs, invoke_without_command=True)
@goal_options
@click.pass_context
def command(context: click.Context) -> None:
    """Add, edit or settle TODOs, named by path (2.1) or id. By itself, show the tree."""
    if context.invoked_subcommand is None:
        from goalroom.cli.commands import tree

        context.invoke(tree.command)
