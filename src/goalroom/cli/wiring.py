"""What `init`, `uninstall` and `doctor` share."""

from collections.abc import Callable
from difflib import unified_diff

import click

from goalroom.cli.common import F, plain
from goalroom.hosts.wiring.files import Change
from goalroom.hosts.wiring.layout import HOSTS
from goalroom.hosts.wiring.trust import Problem


def host_option(default: str) -> Callable[[F], F]:
    names = click.Choice(list(HOSTS), case_sensitive=False)
    return click.option(
        "--host", "hosts", type=names, multiple=True, help=f"May be repeated. Default: {default}."
    )


def dry_run_option(command: F) -> F:
    return click.option("--dry-run", is_flag=True, help="Show the changes and make none.")(command)


def print_changes(changes: list[Change], dry_run: bool) -> None:
    for change in changes:
        click.echo(f"  {f'would {change.verb}' if dry_run else f'{change.verb}d'} {plain(change.path)}")
        if dry_run and change.verb == "update":
            # Without context, since the lines around ours may hold the user's keys.
            before, after = ((text or "").splitlines() for text in (change.before, change.after))
            for line in list(unified_diff(before, after, n=0))[2:]:
                if line[0] in "+-":
                    click.secho(f"    {plain(line)}", fg="green" if line[0] == "+" else "red")


def print_problem(subject: str, problem: Problem) -> None:
    click.echo(f"{click.style('✗', fg='red')} {subject}: {plain(problem.message)}\n    {plain(problem.next)}")
