import click

from goalroom.cli.common import goal_options, plain, run, show
from goalroom.ops.upkeep import Imported, import_path


@click.command("import")
@click.argument("path", type=click.Path())
@click.option("--replace", is_flag=True, help="Let an export replace a store with another history.")
@goal_options
def command(path: str, replace: bool) -> None:
    """Import an export, a pi-goals .goals folder, a Markdown checklist or a beads issues.jsonl.

    It is all or nothing, and a second import adds only what is new. A plan goes into the open goal, or
    into a new one. What it calls done is marked unverified.
    """
    imported = run(import_path, path=path, replace=replace)
    show(imported, _view(imported))


def _view(imported: Imported) -> str:
    counts = {"event": imported.events, "goal": imported.goals, "TODO": imported.todos}
    added = " and ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
    lines = [f"Imported {added}." if added else "Nothing new to import."]
    if imported.groups:
        lines.append(f"Optional TODOs added to group them within max_fanout: {imported.groups:,}.")
    if imported.known:
        lines.append(f"Items imported before, and left as they are: {imported.known:,}.")
    return "\n".join([*lines, *map(plain, imported.notes)])
