import click

from goalroom.cli.calling import call
from goalroom.cli.common import as_option, progress_line
from goalroom.ops.base import catalog


def _complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in catalog.operations() if name.startswith(typed)]


@click.command("call")
@click.argument("tool", required=False, shell_complete=_complete)
@click.argument("arguments", metavar="[JSON|-]", default="{}")
@click.option("--list", "listing", is_flag=True, help="List the operations.")
@as_option
@click.pass_context
def command(context: click.Context, tool: str | None, arguments: str, listing: bool) -> None:
    """Run any operation and print its result as JSON.

    Exits with 0, with 1 if refused, and with 2 if the tool is unknown or the JSON is malformed.
    """
    if listing:
        for operation in catalog.operations().values():
            click.echo(f"{operation.name:28} {operation.description}")
        return
    if tool is None:
        context.fail("Name a tool. `goalroom call --list` shows them.")
    with progress_line() as progress:
        context.exit(call(tool, arguments, context.meta.get("seat"), progress))
