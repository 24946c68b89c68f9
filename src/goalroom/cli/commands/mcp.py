from contextlib import closing

import click

from goalroom.workspace.place import locate


@click.command("mcp")
@click.option("--as", "seat", metavar="SEAT", help="Occupy this seat. By default the session gets its own.")
def command(seat: str | None) -> None:
    """Serve the tools to an agent over stdio."""
    from goalroom.mcp.identity import Identity

    with closing(Identity(locate(), seat)) as identity:
        from goalroom.mcp.server import serve

        serve(identity)
