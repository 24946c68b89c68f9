import sys

import click
import msgspec

from goalroom.cli.common import as_option, print_json, progress_line, session
from goalroom.core.refusal import Refusal, invalid
from goalroom.ops.base import catalog
from goalroom.ops.base.arguments import MAX_REQUEST_BYTES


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
    context.meta["json"] = True
    if listing:
        for operation in catalog.operations().values():
            click.echo(f"{operation.name:28} {operation.description}")
        return
    if tool is None:
        context.fail("Name a tool. `goalroom call --list` shows them.")
    try:
        catalog.find(tool)
        given = _read(arguments)
    except Refusal as refusal:
        print_json(refusal.as_result())
        context.exit(2)
    with progress_line():
        result = session().call(tool, given)
    print_json(result.as_object())


def _read(argument: str) -> dict[str, object]:
    try:
        if argument == "-":
            argument = sys.stdin.buffer.read(2 * MAX_REQUEST_BYTES).decode("utf-8-sig")
        return msgspec.json.decode(argument, type=dict[str, object])
    except (ValueError, RecursionError) as error:
        message = (
            f"The arguments are not a UTF-8 JSON object of up to {MAX_REQUEST_BYTES >> 20} MiB: {error}."
        )
        raise invalid("arguments", message, """Pass one such as '{"title": "Add tests"}'.""") from None
