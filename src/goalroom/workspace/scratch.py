"""Scratch checkouts, in which checks see a commit and nothing else.

A large one is kept and moved to the next commit. Checks have run in it, so it is trusted only as far as
the filesystem shows that nothing touched it since it was *sealed*, when a copy of its index was put aside.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from goalroom.core.refusal import Refusal
from goalroom.workspace import git, submodules, turns, worktrees
from goalroom.workspace.command import Flag
from goalroom.workspace.index import STRICT
from goalroom.workspace.place import Place
from goalroom.workspace.sweeping import sweep

KEPT_INDEX_BYTES = 100_000
"""About a thousand files. A smaller checkout is as quick to make anew."""

_NAMES = tuple(f"scratch-{number}" for number in range(8))
_SEAL = "goalroom-seal"
# In a worktree's git directory, these change what a checkout holds.
_OWN_SETTINGS = ("config.worktree", "info", "modules")


@contextmanager
def checkout(place: Place, commit: str, cancelled: Flag) -> Iterator[Place]:
    """A checkout of `commit` that is the caller's alone."""
    with turns.first_free(place, _NAMES, cancelled) as name:
        root, is_kept = _root(place, name), False
        try:
            scratch = _reuse(place, root, commit) or _make(place, root, commit)
            is_kept = _seal_if_large(scratch)
            yield scratch
        finally:
            if not is_kept:
                _discard(place, root)


def clear(place: Place) -> None:
    """Remove the checkouts that are kept, except any that is in use."""
    for name in _NAMES:
        if os.path.exists(root := _root(place, name)):
            with turns.if_free(place, name) as is_mine:
                if is_mine:
                    _discard(place, root)


def _root(place: Place, name: str) -> str:
    return os.path.join(worktrees.folder(place), f".{name}")


def _make(place: Place, root: str, commit: str) -> Place:
    if os.path.lexists(root):
        _discard(place, root)
    with turns.turn(place, "worktrees"):
        # Forced twice, since git may remember, as locked, one that a killed process was making.
        worktrees.add(place, "--force", "--force", "--detach", root, commit)
    return place.worktree(root)


def _seal_if_large(scratch: Place) -> bool:
    with suppress(OSError):
        if os.path.getsize(index := f"{scratch.git_dir}/index") >= KEPT_INDEX_BYTES:
            os.replace(shutil.copy2(index, f"{index}.draft"), f"{scratch.git_dir}/{_SEAL}")
            return True
    return False


def _reuse(place: Place, root: str, commit: str) -> Place | None:
    """The kept checkout, moved to `commit`; or None if there is any doubt about it."""
    with suppress(OSError, Refusal):
        scratch = place.worktree(root)
        if (scratch.root, scratch.common_dir) != (root, place.common_dir):
            return None
        if any(os.path.exists(f"{scratch.git_dir}/{name}") for name in _OWN_SETTINGS):
            return None
        sealed_ns = os.stat(seal := f"{scratch.git_dir}/{_SEAL}").st_ctime_ns
        shutil.copy2(seal, f"{scratch.git_dir}/index")
        moved = git.split(git.run(scratch, *STRICT, "diff-index", "--cached", "--name-only", "-z", commit))
        if any(os.path.basename(path) == ".gitattributes" for path in moved):
            return None  # Git would not write again the files whose line endings or filters it changes.
        sweep(root, sealed_ns)
        git.run(
            scratch, *STRICT, "checkout", "--quiet", "--force", "--no-recurse-submodules", "--detach", commit
        )
        # A folder that is moved keeps its files' times, so the sweep has passed them over.
        git.run(scratch, *STRICT, "clean", "--quiet", "-ffdx")
        return None if _has_files_in_a_submodule(scratch) else scratch
    return None


def _has_files_in_a_submodule(scratch: Place) -> bool:
    """In a new checkout a submodule is an empty folder, and git cleans nothing there."""
    return any(os.listdir(os.path.join(scratch.root, path)) for path in submodules.recorded(scratch))


def _discard(place: Place, root: str) -> None:
    with suppress(OSError):
        if os.path.islink(root):
            os.unlink(root)
        else:
            sweep(root)
    shutil.rmtree(root, ignore_errors=True)
    with turns.turn(place, "worktrees"):
        git.attempt(place, "worktree", "remove", "--force", "--force", root)
        worktrees.tidy(place)
