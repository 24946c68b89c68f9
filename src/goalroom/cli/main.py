"""The root command. A subcommand's module loads only when it is used."""

import gc
import os
from importlib import import_module
from typing import Any

import click

from goalroom.cli.common import report
from goalroom.core.refusal import Refusal
from goalroom.version import __version__

_FOLDER = os.path.join(os.path.dirname(__file__), "commands")


class Commands(click.Group):
    """Each module in `commands/` has a `command`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(file.removesuffix(".py").rstrip("_") for file in os.listdir(_FOLDER) if file[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = "import_" if cmd_name == "import" else cmd_name
        command: click.Command = import_module(f"goalroom.cli.commands.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        from goalroom.cli import contents

        contents.write(formatter)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        try:
            resolved = super().resolve_command(ctx, args)
        except click.NoSuchCommand:  # It can suggest only among commands that are loaded.
            raise click.NoSuchCommand(args[0], possibilities=self.list_commands(ctx), ctx=ctx) from None
        if args[0] != "mcp":  # It has the SDK still to import.
            gc.freeze()
            gc.enable()
        return resolved

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            report(refusal, as_json=ctx.meta.get("json", False))
            ctx.exit(1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def goalroom() -> None:
    """Several coding agents, one goal, one git repository: done means verified.

    New here? `goalroom demo` shows it working, and `goalroom init` sets up this repository.
    """
