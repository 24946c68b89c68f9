import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from goalroom.demo import story
from goalroom.demo.stage import staged


@click.command("demo")
@click.option("--keep", is_flag=True, help="Keep the scratch repository to look around in.")
@click.option("--dashboard", is_flag=True, help="Also show it live in Mission Control, at a slower pace.")
def command(keep: bool, dashboard: bool) -> None:
    """Watch a lead, two workers and an oracle finish a goal in a scratch repository."""
    click.echo("The agents are scripted: no model is called. Everything else is real: a git repository,")
    click.echo("an MCP server process for each agent, the store, the messages and the checks.")
    prefix = "goalroom-demo-"
    pause_s = 0 if not sys.stdout.isatty() else 2 if dashboard else 0.25
    with (
        nullcontext(tempfile.mkdtemp(prefix=prefix))
        if keep
        else tempfile.TemporaryDirectory(prefix=prefix) as folder,
        staged(Path(folder), pause_s) as stage,
    ):
        if keep:
            click.echo(f"The repository stays in {stage.root}")
        story.set_up(stage)
        if dashboard:
            click.echo(f"\n{stage.open_dashboard()}")
            _wait("Open it, then press Enter to start.")
        story.play(stage)
        if dashboard:
            _wait("\nPress Enter to close the dashboard.")
    click.echo("\nNext: `goalroom init --check CMD` in a repository of your own.")


def _wait(prompt: str) -> None:
    click.echo(prompt)
    sys.stdin.readline()
