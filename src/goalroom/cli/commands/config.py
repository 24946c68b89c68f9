import click
from msgspec import inspect

from goalroom.cli import views
from goalroom.cli.common import as_option, json_option, plain, run, show
from goalroom.core.settings import Settings
from goalroom.ops import policy


def described() -> dict[str, str]:
    """Each setting that can be changed here, with its meaning."""
    shape = inspect.type_info(Settings)
    assert isinstance(shape, inspect.StructType)
    return {
        field.name: (field.type.extra_json_schema or {})["description"]
        for field in shape.fields
        if isinstance(field.type, inspect.Metadata)
    }


def _complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    return [name for name in described() if name.startswith(typed)]


@click.command("config")
@click.argument("name", required=False, shell_complete=_complete)
@click.argument("values", metavar="[VALUE]...", nargs=-1)
@click.option("--reset", is_flag=True, help="Restore the setting's default.")
@as_option
@json_option
def command(name: str | None, values: tuple[str, ...], reset: bool) -> None:
    """Show the settings, or change one."""
    meanings = described()
    if name:
        name = click.Choice(list(meanings), case_sensitive=False)(name.replace("-", "_"))
    if name and (values or reset):
        is_list = isinstance(getattr(Settings(), name), tuple)
        result = run(
            policy.configure, settings={name: None if reset else values if is_list else " ".join(values)}
        )
    else:
        result = run(policy.get_policy)
    shown = {
        key: " ".join(value) if isinstance(value, tuple | list) else str(value)
        for key, value in result.settings.items()
    }
    rows = [(key, f"{plain(value):<10} {views.dim(meanings[key])}") for key, value in shown.items()]
    show(result, plain(shown[name]) if name else views.fields(rows))
