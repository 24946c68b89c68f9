"""A tool call's effects, placed in the project's worktrees."""

import os
from typing import NamedTuple

from goalroom.core.ownership.effects import Effects, GitAct, Write
from goalroom.core.ownership.guard import ToolUse, Touch
from goalroom.core.paths import covers
from goalroom.workspace.paths import relative
from goalroom.workspace.place import Place, locate
from goalroom.workspace.writes.patches import codex_paths
from goalroom.workspace.writes.words import as_text, written

_DISK = Place("/", "", None, None)
_PI_LEDGERS = ".pi/coms"


class Located(NamedTuple):
    effects: Effects
    touches: list[Touch]
    acts: list[tuple[Place, GitAct]]
    changes_state: bool


def read_use(place: Place, use: ToolUse) -> Located:
    effects = _effects(use, as_text(os.path.join(place.root, use.cwd)))
    writes = [write._replace(path=path) for write in effects.writes if (path := _as_stored(write.path))]
    touches = [
        Touch(tree.root, path, write.whole) for write in writes for tree, path in _placed(place, write.path)
    ]
    acts = [(tree, act) for act in effects.git if (tree := _worktree(place, act.cwd))]
    in_ledgers = any(covers(_PI_LEDGERS, touch.path) for touch in touches)
    return Located(effects._replace(writes=writes), touches, acts, in_ledgers or _reach_state(place, writes))


def _effects(use: ToolUse, cwd: str) -> Effects:
    if use.command:
        from goalroom.workspace.writes.shell import read_command  # The parser is slow to import.

        return read_command(use.command, cwd)
    names = [*use.paths, *codex_paths(use.patch)]
    return Effects([write for name in dict.fromkeys(names) for write in written(name, cwd)], [])


def _as_stored(path: str) -> str | None:
    """In the filesystem's own letter case."""
    stored = relative(_DISK, path, follow=False)
    return stored and os.path.normpath(f"/{stored}")


def _reach_state(place: Place, writes: list[Write]) -> bool:
    state = _as_stored(place.state) if writes else None
    return state is not None and any(Touch("/", path, whole).reaches(state) for path, whole in writes)


def _placed(place: Place, path: str) -> list[tuple[Place, str]]:
    # A submodule's files count as the outer worktree's, since that is where boundaries name them.
    tree = _worktree(place, os.path.dirname(path) if os.path.islink(path) else path) or place
    return [(tree, os.path.relpath(path, tree.root))] if covers(tree.root, path) else []


def _worktree(place: Place, path: str) -> Place | None:
    """The worktree of this project that holds a path, which need not exist."""
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    found = locate(path)
    if not (found.common_dir and place.common_dir):
        return None
    if found.root == place.root:
        return place
    is_ours = os.path.isdir(found.common_dir) and os.path.samefile(found.common_dir, place.common_dir)
    return found._replace(state=place.state) if is_ours else None
