from contextlib import closing

import click

from goalroom.workspace.place import locate


def defer_models() -> None:
    """The SDK defines over 500 models and a server uses a few dozen. Build each at its first use."""
    from pydantic import BaseModel

    BaseModel.model_config["defer_build"] = True


@click.command("mcp")
@click.option("--as", "seat", metavar="SEAT", help="Occupy this seat. By default the session gets its own.")
def command(seat: str | None) -> None:
    """Serve the tools to an agent over stdio."""
    from goalroom.mcp.identity import Identity

    with closing(Identity(locate(), seat)) as identity:
        defer_models()
        from goalroom.mcp.server import serve

        serve(identity)
