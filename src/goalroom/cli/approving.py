"""What `init` and `check allow` both say of a command."""

import shlex

import click

from goalroom.cli.common import plain, session


def warn_if_missing(check: str, *, required: bool) -> None:
    from goalroom.workspace.borrowing import missing

    if problem := missing(session().place, check):
        undo = f" Until `goalroom check revoke {shlex.quote(check)}`, every goal needs it as it is."
        text = problem + undo if required else problem
        click.echo(f"{click.style('warning', fg='yellow', bold=True)}: {plain(text)}", err=True)
