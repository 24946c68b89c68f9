from pathlib import Path

import click

from goalroom.cli.common import plain, session
from goalroom.cli.wiring import dry_run_option, host_option, print_changes
from goalroom.hosts.wiring import plans
from goalroom.hosts.wiring.layout import HOSTS
from goalroom.ops.teamwork.authority import check_is_user
from goalroom.workspace import worktrees


@click.command("uninstall")
@host_option("all")
@dry_run_option
def command(hosts: tuple[str, ...], dry_run: bool) -> None:
    """Take Goalroom out of the hosts' settings. Goals and history stay."""
    place = session().place
    check_is_user(session(), "uninstall")
    plan = plans.unwiring(place, list(hosts or HOSTS))
    if not dry_run:
        plan.apply()
    print_changes(plan.changes, dry_run)
    if not plan.changes:
        click.echo("Nothing is wired here.")
    for root, wired in plans.wired_elsewhere(place).items():
        if left := [host for host in wired if host in (hosts or HOSTS)]:
            click.echo(f"The worktree {plain(root)} is still wired for {', '.join(left)}. Uninstall there.")
    pool = worktrees.folder(place)
    if any(Path(pool).glob("*/.git")):
        click.echo(f"Worktrees stay in {plain(pool)}. Once their goal is over, run `goalroom pool clean`.")
    if session().store.exists():
        ledgers = f", and message ledgers in {plans.PI_LEDGERS}" if plans.has_pi_ledgers(place) else ""
        click.echo(f"Goals and history stay in {plain(place.state)}{ledgers}.")
