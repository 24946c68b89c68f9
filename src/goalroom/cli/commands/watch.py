import sys
from contextlib import closing, suppress

import click

from goalroom.cli.common import json_option, print_json, session, wants_json
from goalroom.ops.views.following import look


@click.command("watch")
@click.option("--once", is_flag=True, help="Print the overview and stop.")
@click.option("--scope", metavar="SCOPE", help="Which goal to show, if several are open.")
@json_option
def command(once: bool, scope: str | None) -> None:
    """Mission Control in a terminal, with the messages that agents send you. Ctrl-C stops."""
    from rich.console import Console
    from rich.live import Live

    from goalroom.cli.overview_view import view
    from goalroom.cli.watching import Sight, sights

    target = {"scope": scope} if scope else {}
    first, console = Sight(look(session(), target)), Console(highlight=False)

    def write(sight: Sight) -> None:
        if wants_json():
            trouble = {"trouble": sight.trouble.as_result()} if sight.trouble else {}
            print_json(sight.overview.as_object() | {"mail": sight.mail} | trouble)
        else:
            console.print(view(sight, console.width))

    if once:
        write(first)
        return
    with suppress(KeyboardInterrupt), closing(sights(session(), target, first)) as changes:
        if wants_json() or not sys.stdout.isatty():
            for sight in changes:
                write(sight)
        else:  # It is also drawn each second, which follows a window that is resized.
            with Live(console=console, screen=True, refresh_per_second=1) as live:
                for sight in changes:
                    live.update(view(sight, console.width), refresh=True)
