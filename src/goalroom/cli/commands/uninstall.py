import os
from contextlib import suppress
from pathlib import Path

import click

from goalroom.cli.common import on_terminal, plain, session
from goalroom.cli.wiring import dry_run_option, host_option, print_changes
from goalroom.core.refusal import Refusal
from goalroom.hosts.wiring import plans
from goalroom.hosts.wiring.layout import HOSTS
from goalroom.ops.teamwork import purging
from goalroom.ops.teamwork.authority import check_is_user
from goalroom.workspace import worktrees
from goalroom.workspace.place import Place

_SHARED = "Goals and history stay in PostgreSQL."


@click.command("uninstall")
@host_option("all")
@click.option("--purge", is_flag=True, help="Also delete the goals, history and settings kept here.")
@click.option("--yes", "-y", is_flag=True, help="Purge without being asked.")
@dry_run_option
def command(hosts: tuple[str, ...], purge: bool, yes: bool, dry_run: bool) -> None:
    """Take Goalroom out of the hosts' settings. Goals and history stay, unless you purge them."""
    if purge and hosts:
        raise click.UsageError("--purge is for every host, so leave out --host.")
    check_is_user(session(), "uninstall")
    if purge:
        _purge(session().place, yes=yes, dry_run=dry_run)
    else:
        _unwire(session().place, list(hosts or HOSTS), dry_run=dry_run)


def _unwire(place: Place, hosts: list[str], *, dry_run: bool) -> None:
    plan = plans.unwiring(place, hosts)
    if not dry_run:
        plan.apply()
    print_changes(plan.changes, dry_run)
    if not plan.changes:
        click.echo("Nothing is wired here.")
    for root, wired in plans.wired_elsewhere(place).items():
        if left := [host for host in wired if host in hosts]:
            click.echo(f"The worktree {plain(root)} is still wired for {', '.join(left)}. Uninstall there.")
    if purging.has_worktrees(place):
        pool = worktrees.folder(place)
        click.echo(f"Worktrees stay in {plain(pool)}. Once their goal is over, run `goalroom pool clean`.")
    if purging.is_shared(session()):
        click.echo(_SHARED)
    elif session().store.exists():
        ledgers = f", and message ledgers in {plans.PI_LEDGERS}" if plans.has_pi_ledgers(place) else ""
        click.echo(f"Goals and history stay in {plain(place.state)}{ledgers}.")
        if Path(place.state) in purging.own_files(place):
            click.echo("`goalroom uninstall --purge` deletes them.")


def _purge(place: Place, *, yes: bool, dry_run: bool) -> None:
    purging.check_unused(session(), plans.wired_elsewhere(place))
    ledgers = purging.own_ledgers(coms := Path(place.root, plans.PI_LEDGERS))
    own = purging.own_files(place)
    names = [plain(os.path.relpath(path, place.root)) for path in [*ledgers, *own]]
    plan = plans.unwiring(place, list(HOSTS))  # A file that cannot be unwired is refused before any goes.
    if not dry_run:
        if names and not yes:
            _confirm(names)
            purging.check_unused(session(), plans.wired_elsewhere(place))  # The user may have taken a while.
        session().close()
        purging.delete(ledgers)
        for folder in (coms, coms.parent) if ledgers else ():
            with suppress(OSError):  # It holds other files too.
                folder.rmdir()
        plan = plans.unwiring(place, list(HOSTS))  # With the ledgers gone, git need not ignore them.
        plan.apply()
        purging.delete(own)
        purging.delete_refs(place)
    print_changes(plan.changes, dry_run)
    for name in names:
        click.echo(f"  {'would remove' if dry_run else 'removed'} {name}")
    if not (plan.changes or names):
        click.echo("Goalroom keeps nothing in this repository.")
    if os.path.exists(place.state) and Path(place.state) not in own:
        click.echo(f"{plain(place.state)} stays, since it may hold other files.")
    if purging.is_shared(session()):
        click.echo(_SHARED)


def _confirm(names: list[str]) -> None:
    goals = _SHARED if purging.is_shared(session()) else "With them goes every goal and certificate."
    loss = f"This deletes {', '.join(names)}. {goals}"
    if not on_terminal():
        raise Refusal("consent_required", loss, "Pass --yes. `goalroom export` can save a copy first.")
    click.confirm(f"{loss} Go on?", abort=True)
