"""Whether evidence refs point at something that a reviewer can open."""

import os
import re
from fnmatch import fnmatch

from goalroom.workspace import git
from goalroom.workspace.paths import relative
from goalroom.workspace.place import Place

SECRET_NAMES = (".env", ".env.*", ".ssh", ".aws", "*.pem", "*.key")

_POSITION = re.compile(r"(:\d+([-:]\d+)?|#[^/]*)\Z")
_COMMIT = re.compile(r"(?:commit:)?([0-9a-fA-F]{7,64})")


def unresolved(place: Place, refs: tuple[str, ...]) -> list[str]:
    """The refs that name neither a file or folder of the worktree nor a commit."""
    return [ref for ref in refs if not _resolves(place, ref.strip())]


def is_secret(path: str) -> bool:
    return any(fnmatch(part, name) for part in path.lower().split("/") for name in SECRET_NAMES)


def _resolves(place: Place, ref: str) -> bool:
    if _is_shareable(place, ref) or _is_shareable(place, _POSITION.sub("", ref)):
        return True
    # Only an id will do: a branch name means another commit tomorrow.
    commit = _COMMIT.fullmatch(ref)
    return bool(commit and (git.commit_of(place, commit[1]) or "").startswith(commit[1].lower()))


def _is_shareable(place: Place, path: str) -> bool:
    target = relative(place, path) if path else None
    if target is None or ".git" in target.split("/") or is_secret(target):
        return False
    return not is_secret(os.path.basename(path)) and os.path.exists(os.path.join(place.root, target))
