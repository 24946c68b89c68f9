import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from goalroom.demo import story
from goalroom.demo.stage import staged


@click.command("demo")
@click.option("--keep", is_flag=True, help="Keep the scratch repository to look around in.")
def command(keep: bool) -> None:
    """Watch a lead, two workers and an oracle finish a goal in a scratch repository."""
    click.echo("The agents are scripted: no model is called. Everything else is real: a git repository,")
    click.echo("an MCP server process for each agent, the store, the messages and the checks.")
    prefix = "goalroom-demo-"
    with (
        nullcontext(tempfile.mkdtemp(prefix=prefix))
        if keep
        else tempfile.TemporaryDirectory(prefix=prefix) as folder,
        staged(Path(folder), pause_s=0.25 if sys.stdout.isatty() else 0) as stage,
    ):
        if keep:
            click.echo(f"The repository stays in {stage.root}")
        story.set_up(stage)
        story.play(stage)
    click.echo("\nNext: `goalroom init --check CMD` in a repository of your own.")
