import click

from goalroom.cli.common import goal_options, plain, run, show
from goalroom.cli.todo_refs import complete_todo, ref
from goalroom.ops.policy import waive


@click.command("waive")
@click.option("--check", "cmd", metavar="CMD", help="This command need not pass.")
@click.option("--todo", metavar="TODO", shell_complete=complete_todo, help="For this TODO only.")
@click.option("--no-checks", is_flag=True, help="The goal may finish on an agent's review with no check.")
@click.option("--reason", default="waived by hand", metavar="TEXT", help="Why. Only its hash is kept.")
@goal_options
def command(cmd: str | None, todo: str | None, no_checks: bool, reason: str) -> None:
    """Waive a requirement. The review packet and the certificate show it.

    To ease a TODO's other terms, use `goalroom todo edit` or `goalroom todo skip`.
    """
    if no_checks == (cmd is not None):
        raise click.UsageError("Give either --check CMD or --no-checks.")
    result = run(waive, command=cmd, reason=reason, **ref(todo))
    show(result, f"waived for {plain(result.waived)}")
