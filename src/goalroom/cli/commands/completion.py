import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash: eval "$(goalroom completion bash)"
    zsh:  eval "$(goalroom completion zsh)"
    fish: goalroom completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "goalroom", "_GOALROOM_COMPLETE").source())
