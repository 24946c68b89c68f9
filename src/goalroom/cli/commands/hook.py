import sys

import click

from goalroom.hosts import relay
from goalroom.hosts.known import HOSTS


@click.command("hook")
@click.argument("host", type=click.Choice(list(HOSTS)))
@click.option("--wait", is_flag=True, help="Wait until the idle session has mail, then exit 2 to wake it.")
def command(host: str, wait: bool) -> None:
    """Answer a host's hook: its payload on stdin, its reply on stdout."""
    sys.exit(relay.main(host, wait=wait))
