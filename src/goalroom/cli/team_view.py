"""A launched team, for people: one row a seat, and a running account."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from goalroom.cli.common import plain, plain_lines
from goalroom.core.plan_text import shorten
from goalroom.core.post.mail import render
from goalroom.core.teamwork.supervision import Need, State
from goalroom.ops.planning.goal_views import GoalView
from goalroom.team.crew import Seen

if TYPE_CHECKING:
    from goalroom.team.supervisor import Progress

_COLOURS: dict[State, str] = {
    "starting": "cyan",
    "working": "green",
    "idle": "bright_black",
    "left": "bright_black",
    "stuck": "yellow",
    "mute": "red",
    "dead": "red",
}
_UNTOLD = ("occupy_seat", "rebind_seat", "allow_check", "form_team", "assign_goal", "account_turn", "mail")
_VERBS = {"create_goal": "goal: ", "record_edits": "edited "}


def goal_line(goal: GoalView) -> str:
    assert goal.summary
    assert goal.usage
    parts = [goal.status, f"{goal.summary.total - goal.summary.open}/{goal.summary.total} TODOs"]
    parts += [f"{goal.usage.tokens_used:,} tokens"] if goal.usage.tokens_used else []
    return f"{click.style(plain(shorten(goal.objective or '', 60)), bold=True)}: {', '.join(parts)}"


def seat_lines(seats: Sequence[Seen]) -> Iterator[str]:
    width = max(len(seen.member.name) for seen in seats)
    for member, facts, _, state in seats:
        restarts = facts.stint.restarts if facts.stint else 0
        notes = [f"to {debt.what}" for debt in facts.debts[:1]] + [f"restarts: {restarts}"] * bool(restarts)
        shown = click.style(state.ljust(8), fg=_COLOURS[state])
        about = f"{member.name:{width}}  {member.host or 'command':7}"
        yield f"{about}  {shown}  {plain('; '.join(notes))}".rstrip()


def kept_lines(worktrees: Sequence[str]) -> list[str]:
    return [f"Kept for its unmerged work: {plain(root)}" for root in worktrees]


def need_lines(needs: Sequence[Need]) -> Iterator[str]:
    for need in needs:
        yield f"{click.style('!', fg='yellow', bold=True)} {plain(need.what)}."
        if need.settle:
            yield f"    {plain(need.settle)}"


def _news(progress: "Progress") -> Iterator[str]:
    for event in progress.view.events:
        if event.about and event.kind not in _UNTOLD:
            at = click.style(time.strftime("%H:%M:%S", time.localtime(event.at / 1000)), dim=True)
            who = "run" if event.kind == "note_move" else event.seat
            yield f"{at} {who:10} {_VERBS.get(event.kind, '')}{plain(event.about)}"
    if progress.mail:
        yield plain_lines(render(progress.mail))


@contextmanager
def live_view(footer: str) -> Iterator[Callable[["Progress"], None]]:
    """Events scroll by on standard error. On a terminal, the seats stay in view beneath them."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True, highlight=False)

    def show(progress: "Progress") -> None:
        if news := "\n".join(_news(progress)):
            console.print(Text.from_ansi(news), soft_wrap=True)
        if console.is_terminal and (goal := progress.view.goal):
            lines = ["", goal_line(goal), *seat_lines(progress.seats), *need_lines(progress.needs)]
            lines.append(click.style(footer, dim=True))
            live.update(Text.from_ansi("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)

    with Live(Text("Starting the team…"), console=console, auto_refresh=False, transient=True) as live:
        yield show
