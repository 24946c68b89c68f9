import click

from goalroom.cli.common import plain, session
from goalroom.cli.wiring import dry_run_option, host_option, print_changes
from goalroom.core.seats import ONLY_USER, check_role
from goalroom.hosts.wiring import plans
from goalroom.hosts.wiring.layout import HOSTS


@click.command("uninstall")
@host_option("all")
@dry_run_option
def command(hosts: tuple[str, ...], dry_run: bool) -> None:
    """Take Goalroom out of the hosts' settings. Goals and history stay."""
    place = session().place
    if session().seat or session().agent:  # Only now read the store, which may be why the user is here.
        check_role(session().caller(), ONLY_USER, "uninstall")
    plan = plans.unwiring(place, list(hosts or HOSTS))
    if not dry_run:
        plan.apply()
    print_changes(plan.changes, dry_run)
    if not plan.changes:
        click.echo("Nothing is wired here.")
    if session().store.exists():
        ledgers = f", and message ledgers in {plans.PI_LEDGERS}" if plans.has_pi_ledgers(place) else ""
        click.echo(f"Goals and history stay in {plain(place.state)}{ledgers}.")
