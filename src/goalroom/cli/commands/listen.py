import sys
import time

import click

from goalroom.cli.common import as_option, json_option, print_json, run, session, wants_json
from goalroom.core.post.mail import render
from goalroom.core.post.messages import MAX_WAIT_MS
from goalroom.core.refusal import LATER, Refusal
from goalroom.ops.post.messages import await_messages


@click.command("listen")
@click.option("--once", is_flag=True, help="Stop after the first mail.")
@click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Stop after this long.")
@as_option
@json_option
def command(once: bool, timeout: float | None) -> None:
    """Print live messages as they arrive. Answer one with `goalroom send --reply ID TEXT`."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    mails = run(await_messages, timeoutMs=0).messages
    if sys.stderr.isatty():
        click.echo(f"Listening as {session().name}. Ctrl-C stops.", err=True)
    while True:
        for mail in mails:
            if wants_json():
                print_json(mail)
            else:
                click.echo(render([mail]))
        if once and mails:
            return
        if (left_ms := (deadline - time.monotonic()) * 1000) <= 0:
            break
        mails = run(await_messages, timeoutMs=int(min(left_ms + 1, MAX_WAIT_MS))).messages
    if once:
        raise Refusal("timeout", "No mail came.", "Listen for longer.", LATER)
