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
from goalroom.cli.team_view import goal_line, live_view, need_lines
from goalroom.core.refusal import Refusal
from goalroom.core.teamwork.teams import DEFAULT_NAME
from goalroom.team.crew import Crew, wait_for
from goalroom.team.keeper import GRACE_S
from goalroom.team.launcher import Launcher
from goalroom.team.supervisor import Ending, Outcome, Supervisor, already_running

EXIT_CODES: dict[Ending, int] = {"complete": 0, "needs_you": 3, "interrupted": 130}


@click.command()
@launch_options
@click.option(
    "--max-minutes",
    type=click.FloatRange(0, 10**5, min_open=True),
    default=120,
    metavar="N",
    help="Pause the goal after this long. [120]",
)
@click.option("--wait", is_flag=True, help="Keep the team up while it needs you.")
@click.option(
    "--resume", is_flag=True, help="Continue the open goal, with the last team unless you give one."
)
@name_option
@json_option
def command(objective: str | None, max_minutes: float, wait: bool, resume: bool, **options: Any) -> None:
    """Run a team of agents until OBJECTIVE is reviewed and merged, or needs you.

    Exits with 0 if the goal is complete, 3 if it needs you, and 130 after Ctrl-C, which pauses it.
    """
    if resume == (objective is not None):
        raise click.UsageError("Give either an objective or --resume.")
    team = choose_team(options, reuse=resume)
    crew = Crew(session(), team.name)
    # The agents of a `run` that was killed end by themselves, and may still be doing so.
    if crew.is_supervised or not (resume or wait_for(lambda: not crew.running(), GRACE_S)):
        raise already_running()
    job = choose_job(objective, options)
    launcher = Launcher(session(), team, job, supervised=True)
    if launcher.objective:
        get_consent(launcher, yes=options["yes"])
        with live_view(_footer(launcher)) as show:
            outcome = Supervisor(launcher, show, max_minutes=max_minutes, patient=wait).run()
        print_warnings(launcher)
    elif goal := crew.view().goal:
        outcome = Outcome("complete", goal=goal)
    else:
        raise Refusal(
            "goal_missing", "There is no goal to resume.", 'Start one with `goalroom run "OBJECTIVE"`.'
        )
    if wants_json():
        print_json(outcome)
    else:
        click.echo("\n".join(_account(launcher, outcome)))
    click.get_current_context().exit(EXIT_CODES[outcome.status])


def _named(launcher: Launcher, words: str) -> str:
    name = launcher.team.name
    return f"`goalroom {words}`" if name == DEFAULT_NAME else f"`goalroom {words} --name {name}`"


def _footer(launcher: Launcher) -> str:
    watch = "" if launcher.team.headless else f" {_named(launcher, 'team attach')} shows the agents."
    return f"Ctrl-C pauses.{watch}"


def _account(launcher: Launcher, outcome: Outcome) -> list[str]:
    lines = [goal_line(outcome.goal)] if outcome.goal else []
    lines += [f"Kept for its unmerged work: {plain(root)}" for root in outcome.kept_worktrees]
    if outcome.status == "complete":
        where = f" and merged into {plain(launcher.branch)}" if launcher.team.with_role("worker") else ""
        return [*lines, f"Reviewed{where}. `goalroom certificate` prints the proof."]
    lines += need_lines(outcome.needs_you)
    resume = f" {_named(launcher, 'run --resume')} continues." if outcome.goal else ""
    return [*lines, f"The team is down, and its work is kept.{resume}"]
