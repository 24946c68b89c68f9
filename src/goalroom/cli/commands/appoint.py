import click

from goalroom.cli.common import goal_options, run, show
from goalroom.core.coordination.boundaries import COORDINATION
from goalroom.ops.coordination.board import appoint


@click.command("appoint")
@click.argument("seat", required=False)
@click.option("--none", "nobody", is_flag=True, help="End the appointment.")
@goal_options
def command(seat: str | None, nobody: bool) -> None:
    """Appoint the Coordinator, who may assign work to free agents in this checkout."""
    if bool(seat) == nobody:
        raise click.UsageError("Name a seat, or pass --none.")
    result = run(appoint, seat=seat)
    term = f"of {result.goal_id}" if result.goal_id else "until you run `goalroom appoint --none`"
    appointed = (
        f"{result.coordinator} is the Coordinator {term}. It assigns work once it claims {COORDINATION}."
    )
    show(result, appointed if seat else "There is no Coordinator.")
