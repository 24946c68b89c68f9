import time

import click
from click import style

from goalroom.cli.common import as_option, json_option, plain, run, show
from goalroom.core.coordination.waits import Wait
from goalroom.core.seats import USER
from goalroom.ops.views.why import Why, get_waits


@click.command("why")
@as_option
@json_option
def command() -> None:
    """Why is nothing moving? Shows what needs you, and who waits on whom."""
    result = run(get_waits)
    show(result, lambda: _view(result))


def _view(why: Why) -> str:
    sections = {
        style("Needs you", fg="magenta", bold=True): [
            line for wait in why.needs_you for line in _yours(wait)
        ],
        style("Deadlock", fg="red", bold=True): [line for cycle in why.deadlocks for line in _cycle(cycle)],
        style("Waiting", bold=True): [
            plain(wait) + _age(wait) + style(f", but {wait.on} has ended" * (wait.on in why.ended), fg="red")
            for wait in why.waits
        ],
        style("The goal", bold=True): list(map(plain, why.remarks)),
    }
    shown = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join(shown) or "Nobody is waiting, and no goal is open."


def _yours(wait: Wait) -> list[str]:
    who = "" if wait.waiter == USER else f", for {wait.waiter}"
    return [
        plain(wait.what[0].upper() + wait.what[1:] + who) + _age(wait),
        style(f"  $ {plain(wait.settle)}", fg="cyan"),
    ]


def _cycle(cycle: list[Wait]) -> list[str]:
    first = cycle[0]
    return [
        " → ".join([first.waiter, *(wait.on for wait in cycle)]),
        plain(f"  {first.on} has to {first.what}: {first.settle}"),
    ]


def _age(wait: Wait) -> str:
    minutes = int(time.time() - wait.since / 1000) // 60 if wait.since else 0
    return (
        style(f" ({minutes // 60} h)" if minutes >= 120 else f" ({minutes} min)", dim=True)
        if minutes > 0
        else ""
    )
