"""Turn a path as someone typed it into the form that `core.paths` compares."""

import os

from goalroom.core.paths import EVERYTHING, listed
from goalroom.core.refusal import Refusal
from goalroom.workspace.place import Place, as_stored

MAX_PATH_CHARS = 4096
_HOW_TO_NAME = "Name a file, a folder or folder/** inside the repository."


def normalise(place: Place, path: str, cwd: str | None = None) -> str:
    """The normal form of a file, a folder or `folder/**`, none of which has to exist yet."""
    if not path.strip() or len(path) > MAX_PATH_CHARS or "\0" in path:
        raise Refusal("path_invalid", "A path is empty, too long or holds a NUL.", _HOW_TO_NAME)
    plain = path.strip().rstrip("/") or "/"
    if os.path.basename(plain) == "**":
        plain = os.path.dirname(plain) or EVERYTHING
    found = relative(place, os.path.expanduser(plain), cwd)
    if found is None:
        raise Refusal("path_outside", f"{listed([path])} is outside the repository.", _HOW_TO_NAME)
    if "*" in found and not os.path.lexists(os.path.join(place.root, found)):
        # Taken literally it would cover nothing, while its author believes that it covers much.
        raise Refusal("path_invalid", f"{listed([path])} is a pattern.", _HOW_TO_NAME)
    return found


def relative(place: Place, path: str, cwd: str | None = None, *, follow: bool = True) -> str | None:
    """The normal form of a literal path, or None if it is not in this worktree. Never raises.

    With `follow` off, a link in the last position stands for itself, as it does for `rm` and `mv`.
    """
    full = os.path.join(place.root, cwd or "", path)
    folder, name = os.path.split(full)
    try:
        if follow or name in ("", ".", ".."):
            real = os.path.realpath(full)
        else:
            real = os.path.join(os.path.realpath(folder), name)
        root = place.root
        if real.startswith(f"{root}/"):
            return as_stored(real.removeprefix(root), root).removeprefix(f"{root}/")
        found = os.path.relpath(as_stored(real), root)
    except (OSError, ValueError):
        return None
    return None if found.partition("/")[0] == ".." else found
