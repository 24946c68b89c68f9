from contextlib import suppress
from typing import Any

import click

from goalroom.cli.common import json_option, plain, print_json, session, wants_json
from goalroom.cli.launching import (
    choose_job,
    choose_team,
    get_consent,
    launch_options,
    name_option,
    print_warnings,
)
from goalroom.cli.team_view import goal_line, need_lines, seat_lines
from goalroom.core.refusal import LATER, NEVER, Refusal
from goalroom.core.seats import ONLY_USER, check_role
from goalroom.core.teamwork.teams import DEFAULT_NAME, Team
from goalroom.team.crew import Crew
from goalroom.team.launcher import Launcher, launch_turn, take_down, tidy_worktrees
from goalroom.team.screens import Tmux
from goalroom.team.supervisor import needs_in


@click.group()
def command() -> None:
    """Start, watch and end a team that has no supervisor. `goalroom run` is the same team with one."""


@command.command()
@launch_options
@name_option
@json_option
def up(objective: str | None, **options: Any) -> None:
    """Start the seats that are not running, on OBJECTIVE or else on the open goal."""
    team = choose_team(options, reuse=True)
    crew = Crew(session(), team.name)
    with launch_turn(crew):
        view, running = crew.view(), crew.running()
        if running and view.team != team:
            message = f"{team.name} is up, and is not as you describe it."
            raise Refusal("team_running", message, "Run `goalroom team down` first.", LATER)
        if (
            objective
            and view.goal
            and view.goal.status != "complete"
            and view.goal.objective == objective.strip()
        ):
            objective, options = None, options | {"checks": (), "max_tokens": None}
        if objective or not (crew.is_supervised or len(running) == len(team.members)):
            job = choose_job(objective, options)
            launcher = Launcher(session(), team, job, supervised=False)
            get_consent(launcher, yes=options["yes"])
            try:
                launcher.bring_up()
            except BaseException:
                if not running:
                    take_down(session(), team.name)
                raise
            finally:
                print_warnings(launcher)
    _show(crew, team)


@command.command()
@name_option
@json_option
def status(name: str | None) -> None:
    """Show each seat's state and what it owes."""
    crew = Crew(session(), name or DEFAULT_NAME)
    _show(crew, _need_team(crew))


@command.command()
@click.argument("seat", required=False)
@name_option
def attach(seat: str | None, name: str | None) -> None:
    """Watch the panes, starting at SEAT or the lead. Detach as tmux does: Ctrl-B, D."""
    check_role(session().caller(), ONLY_USER, "team attach")
    team = _need_team(Crew(session(), name or DEFAULT_NAME))
    if team.headless:
        raise Refusal("pane_missing", "A headless team has no panes.", "Use `goalroom team status`.", LATER)
    Tmux.require()
    Tmux(session().place.state, team.name).attach(seat or team.head.name)


@command.command()
@name_option
@json_option
def down(name: str | None) -> None:
    """End this team's agents, and its `run` if it has one. Unmerged work is kept."""
    if session().seat or session().agent:  # Ancestry alone, since a damaged store must not keep agents alive.
        raise Refusal("forbidden", "Only the user may take a team down.", "Ask the user to.", NEVER)
    crew = Crew(session(), name or DEFAULT_NAME)
    ended = crew.running()
    crew.stop_supervisor()
    with launch_turn(crew):
        take_down(session(), crew.name)
        kept: list[str] = []
        with suppress(Refusal):  # Then every worktree stays.
            view = crew.view()
            kept = tidy_worktrees(session(), view.team, view.goal) if view.team else []
    if wants_json():
        print_json({"status": "ok", "ended": ended, "keptWorktrees": kept})
        return
    click.echo(f"Ended {', '.join(ended)}." if ended else f"No agent of {crew.name} was running.")
    for root in kept:
        click.echo(f"Kept for its unmerged work: {plain(root)}")


def _need_team(crew: Crew) -> Team:
    if team := crew.view().team:
        return team
    step = "Start it with `goalroom team up`, or pass --name."
    raise Refusal("team_missing", f"No team called {crew.name} has been launched here.", step, LATER)


def _show(crew: Crew, team: Team) -> None:
    view, seats = crew.look(team, None)
    is_up = any(seen.sight.running for seen in seats)
    if wants_json():
        rows = [
            {
                "seat": member.name,
                "role": member.role,
                "host": member.host,
                "state": state if is_up else "down",
            }
            | {"owes": [debt.what for debt in facts.debts]}
            for member, facts, _, state in seats
        ]
        about = {"status": "up" if is_up else "down", "team": team.name, "supervised": crew.is_supervised}
        print_json(about | {"goal": view.goal, "seats": rows, "needsYou": needs_in(view)})
        return
    lines = [goal_line(view.goal)] if view.goal else []
    lines += seat_lines(seats) if is_up else [f"{team.name} is down."]
    click.echo("\n".join([*lines, *need_lines(needs_in(view))]))
