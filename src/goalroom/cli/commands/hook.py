import sys

import click

from goalroom.hosts import relay


@click.command("hook")
@click.argument("host", type=click.Choice(["claude", "codex", "pi"]))
@click.option("--wait", is_flag=True, help="Wait until the idle session has mail, then exit 2 to wake it.")
def command(host: str, wait: bool) -> None:
    """Answer a host's hook: its payload on stdin, its reply on stdout."""
    sys.exit(relay.main(host, wait=wait))
