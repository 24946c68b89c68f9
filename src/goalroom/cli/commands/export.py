import click

from goalroom.cli.common import plain, run
from goalroom.ops.upkeep import export_store


@click.command("export")
@click.argument("file", default="-", type=click.Path(allow_dash=True))
def command(file: str) -> None:
    """Write the whole log as JSONL, to FILE or to standard output.

    Agents can keep working meanwhile. It holds no key and no message body.
    """
    exported = run(export_store, path=file)
    if file != "-":
        click.echo(f"Exported {exported.events:,} event{'s' * (exported.events != 1)} to {plain(file)}.")
