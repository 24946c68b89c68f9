import time

import click

from goalroom.cli import views
from goalroom.cli.common import json_option, plain, run, show
from goalroom.ops.views.history import Entry, get_log


@click.command("log")
@click.option("-n", "count", type=click.IntRange(1), default=30, show_default=True, help="How many events.")
@click.option("--seat", metavar="SEAT", help="Only what this seat did.")
@json_option
def command(count: int, seat: str | None) -> None:
    """Show who did what, with the newest last."""
    log = run(get_log, seat=seat)
    while log.cursor and len(log.events) < count:
        page = run(get_log, seat=seat, cursor=log.cursor)
        log.events += page.events
        log.cursor = page.cursor
    if len(log.events) > count:
        log.events, log.cursor = log.events[:count], log.events[count - 1].seq
    width = max((len(entry.seat) for entry in log.events), default=0)
    nothing = f"The log has nothing by {plain(seat)}." if seat else "Nothing has happened yet."
    show(log, "\n".join(_line(entry, width) for entry in reversed(log.events)) or nothing)


def _line(entry: Entry, width: int) -> str:
    when = time.strftime("%b %d %H:%M:%S", time.localtime(entry.at / 1000))
    seat = click.style(plain(entry.seat).ljust(width), fg="cyan")
    about = views.dim(plain(entry.about or ""))
    return "  ".join([views.dim(f"{entry.seq:>5} {when}"), seat, plain(entry.kind), about])
