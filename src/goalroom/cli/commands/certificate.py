import json

import click
import msgspec

from goalroom.cli import certificate_views
from goalroom.cli.common import goal_options, run
from goalroom.core.review.certificates import Statement
from goalroom.ops.proof.certificates import get_certificate


@click.command("certificate")
@click.option("--markdown", is_flag=True, help="Print a summary for a pull request instead.")
@goal_options
def command(markdown: bool) -> None:
    """Print what was verified when the goal completed, as an in-toto Statement.

    Anyone with a clone can check it with `goalroom verify`. It is not signed.
    """
    statement = run(get_certificate).statement
    if markdown:
        click.echo(certificate_views.markdown(msgspec.convert(statement, Statement)))
    else:
        text = json.dumps(statement)  # ASCII, which no terminal obeys and no shell recodes.
        click.echo(msgspec.json.format(text, indent=2))
