"""Showing what a team would be allowed, and asking before it starts."""

import sys
from collections import defaultdict
from collections.abc import Iterator

import click

from goalroom.cli.common import plain
from goalroom.core.paths import listed
from goalroom.core.plan_text import shorten
from goalroom.core.refusal import Refusal
from goalroom.team import preflight
from goalroom.team.launcher import Launcher
from goalroom.team.recipes import RECIPES
from goalroom.workspace import content, worktrees


def get_consent(launcher: Launcher, *, yes: bool) -> None:
    click.echo("\n".join(_terms(launcher)), err=True)
    if yes:
        return
    if not sys.stdin.isatty():
        message = "There is no terminal to ask, and nothing was started."
        raise Refusal("consent_required", message, "Pass --yes to accept these terms.")
    click.confirm("Start the team?", abort=True, err=True)


def _terms(launcher: Launcher) -> Iterator[str]:
    team, place, outset = launcher.team, launcher.session.place, launcher.outset

    def line(label: str, text: str) -> str:
        return f"{click.style(label.ljust(9), bold=True)}{plain(text)}"

    yield line("Goal", shorten(outset.objective, 200) if outset.objective else "None yet: tell the lead.")
    if outset.checks:
        commands = ", ".join(f"`{command}`" for command in outset.checks)
        yield line("Checks", f"{commands}. These run code that agents wrote, as you.")
    elif outset.job.no_checks:
        yield line("Checks", "None. The work will be merged and completed on review alone.")
    else:
        yield line("Checks", "None. Unless you waive that, merges and completion will wait for you.")
    if absent := preflight.absent_programs(place, outset.checks):
        yield line(
            "Warning", f"No program is at {listed(absent)}. Unless the work adds it, nothing will pass."
        )
    if set(outset.job.checks) - set(outset.policy.approved_checks):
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
