"""What `run` and `team up` share: the options that describe a team, and asking before it starts."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import click

from goalroom.cli.common import F, plain, session
from goalroom.core.paths import listed
from goalroom.core.plan_text import shorten, tidy
from goalroom.core.records import replace
from goalroom.core.refusal import Refusal
from goalroom.core.teamwork.teams import DEFAULT_NAME, MAX_WORKERS, Team, check_team, check_team_name
from goalroom.team import roster
from goalroom.team.crew import Crew
from goalroom.team.launcher import Job, Launcher
from goalroom.team.recipes import RECIPES
from goalroom.workspace import content, worktrees

_HOST = "HOST[:MODEL]"
_OPTIONS = (
    click.argument("objective", required=False),
    click.option(
        "--check", "checks", multiple=True, metavar="CMD", help="Approve this, and require it to pass."
    ),
    click.option("--no-checks", is_flag=True, help="Waive checks, and rely on review alone."),
    click.option("--team", "file", metavar="FILE", help="A team file, in place of the next four options."),
    click.option("--workers", type=click.IntRange(0, MAX_WORKERS), metavar="N", help="How many workers. [2]"),
    click.option("--host", metavar=_HOST, help="claude, codex or pi, for every seat. [those installed]"),
    click.option("--lead", metavar=_HOST, help="Another host or model for the lead."),
    click.option("--oracle", metavar=_HOST, help="Another host or model for the oracle."),
    click.option("--allow", multiple=True, metavar="CMD", help="A command that agents may run unasked."),
    click.option("--headless/--tmux", default=None, help="Run without tmux, as in CI. [--tmux]"),
    click.option(
        "--max-turns", type=click.IntRange(1, 10**6), metavar="N", help="The lead's automatic turns."
    ),
    click.option(
        "--max-tokens", type=click.IntRange(1, 10**12), metavar="N", help="Tokens for the whole team."
    ),
    click.option("--yes", "-y", is_flag=True, help="Accept the terms without being asked."),
)


def launch_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def name_option(command: F) -> F:
    def check(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
        if name is not None:
            check_team_name(name)
        return name

    return click.option("--name", metavar="TEAM", callback=check, help=f"The team's name. [{DEFAULT_NAME}]")(
        command
    )


def choose_team(options: dict[str, Any], *, reuse: bool) -> Team:
    """The team that the options describe. If they describe none and `reuse` is set, the last one launched."""
    flags = [options[name] for name in ("workers", "host", "lead", "oracle")]
    has_flags, name = any(flag is not None for flag in flags), options["name"]
    if options["file"] and has_flags:
        raise click.UsageError("--team takes the place of --workers, --host, --lead and --oracle.")
    if options["file"]:
        team = roster.from_file(session().place, options["file"])
    else:
        last = Crew(session(), name or DEFAULT_NAME).view().team if reuse and not has_flags else None
        team = last or roster.from_flags(*flags)
    headless = team.headless if options["headless"] is None else options["headless"]
    team = replace(
        team, name=name or team.name, allow=tidy([*team.allow, *options["allow"]]), headless=headless
    )
    check_team(team)
    return team


def choose_job(objective: str | None, options: dict[str, Any]) -> Job:
    return Job(objective, **{name: options[name] for name in Job._fields[1:]})


def get_consent(launcher: Launcher, *, yes: bool) -> None:
    click.echo("\n".join(_terms(launcher)), err=True)
    if yes:
        return
    if not sys.stdin.isatty():
        message = "There is no terminal to ask, and nothing was started."
        raise Refusal("consent_required", message, "Pass --yes to accept these terms.")
    click.confirm("Start the team?", abort=True, err=True)


def print_warnings(launcher: Launcher) -> None:
    for warning in launcher.warnings:
        click.echo(plain(warning), err=True)


def _terms(launcher: Launcher) -> Iterator[str]:
    team, place = launcher.team, launcher.session.place

    def line(label: str, text: str) -> str:
        return f"{click.style(label.ljust(9), bold=True)}{plain(text)}"

    yield line("Goal", shorten(launcher.objective, 200) if launcher.objective else "None yet: tell the lead.")
    if launcher.checks:
        commands = ", ".join(f"`{command}`" for command in launcher.checks)
        yield line("Checks", f"{commands}. These run code that agents wrote, as you.")
    elif launcher.job.no_checks:
        yield line("Checks", "None. The work will be merged and completed on review alone.")
    else:
        yield line("Checks", "None. Unless you waive that, merges and completion will wait for you.")
    if launcher.job.checks:
        yield line("", "They stay approved here until `goalroom check revoke`.")
    if team.with_role("worker"):
        yield line("Work", f"In worktrees under {worktrees.folder(place)}, merged into {launcher.branch}.")
        if changes := content.changes(place, "HEAD", content.snapshot(place)):
            unseen = listed(path for _, path in changes)
            yield line("", f"Workers will not see, and no merge will touch, your uncommitted {unseen}.")
    else:
        yield line("Work", f"In {place.root}, left uncommitted.")
    if not team.with_role("oracle"):
        yield line("Review", "The team has no oracle, so by a subagent of the lead, or by you.")

    groups: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for post in launcher.posts.values():
        member, recipe = post.member, RECIPES[post.member.host]
        title = f"{recipe.title}, {member.model}" if member.model else recipe.title
        groups[title, recipe.allows(post), recipe.trusts(post)].append(member.name)
    for (title, allows, trusts), seats in groups.items():
        yield f"\n{click.style(', '.join(seats), bold=True)} ({plain(title)})"
        yield f"  may     {plain(allows)}."
        yield f"  trusts  {plain(trusts)}."
    yield "\nThis holds for these launches only. No host's settings are changed.\n"
