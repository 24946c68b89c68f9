import click

from goalroom.cli.common import json_option, plain, session, show, showing_progress
from goalroom.ops.upkeep import Checked, fsck


@click.command("fsck")
@click.option("--repair", is_flag=True, help="Rebuild a damaged store from its log, and unblock it.")
@json_option
def command(repair: bool) -> None:
    """Check the database, the hash chain, and that the log replays to the current state.

    Damage blocks the store until it is repaired, and the exit code is 1.
    """
    with showing_progress():
        checked = fsck(session(), repair=repair)
    show(checked, _view(checked))


def _view(checked: Checked) -> str:
    if checked.problem is None:
        extent = f"up to event {checked.last_event:,}" if checked.last_event else "and empty"
        return f"{click.style('ok', fg='green')}: the store is sound {extent}."
    lost = [f"  - {plain(line)}" for line in checked.lost or ()]
    return "\n".join(
        [
            f"{click.style('repaired', fg='yellow')}: the log now ends at event {checked.last_event:,}.",
            f"Found: {plain(checked.problem)}",
            *(["Could not rebuild:", *lost] if lost else ["Nothing was lost."]),
            *([f"The old store is in {plain(checked.kept_in)}."] if checked.kept_in else []),
            *(["If you have an export, `goalroom import FILE` adds what it has."] if lost else []),
        ]
    )
