"""Fill the submodules of a worktree that Goalroom made, from the main checkout's and with no network."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress

from goalroom.core.refusal import Refusal
from goalroom.workspace import borrowing, git
from goalroom.workspace.content import GITLINK
from goalroom.workspace.place import Place, locate
from goalroom.workspace.turns import turn

_LENT = "refs/goalroom/lent"
"""The commit that was last recorded for a submodule. If HEAD is elsewhere, the worker has moved it."""


def recorded(place: Place) -> dict[str, str]:
    """The commit that the index has for each submodule."""
    listing = "\0" + git.run(place, "ls-files", "-z", "--stage")
    return {path: commit for commit, path in re.findall(rf"\x00{GITLINK} (\w+) 0\t([^\0]+)", listing)}


def lend(place: Place) -> list[str]:
    """Check out the recorded commits, and return the submodules that stay empty."""
    empty = []
    for lent, own, commit in _pairs(place, borrowing.lender(place)):
        with turn(place, "lending"), suppress(OSError, Refusal):  # A check may not need it.
            if _is_filled(own):
                _follow(locate(own), commit)
            elif _is_filled(lent):
                _clone(locate(lent), own, commit, draft=f"{place.root}.lending")
        if not _is_filled(own):
            empty.append(os.path.relpath(own, place.root))
    return empty


def has_only_copy(place: Place) -> bool:
    """Whether a submodule here is at a commit that the main checkout's lacks."""
    return any(
        _is_filled(own) and _is_filled(lent) and not git.commit_of(locate(lent), commit)
        for lent, own, commit in _pairs(place, borrowing.lender(place))
    )


def _pairs(place: Place, main: str | None) -> Iterator[tuple[str, str, str]]:
    """Each submodule's folder there and here, and its commit. Its own follow, if it is filled by then."""
    if not (main and os.path.exists(f"{place.root}/.gitmodules")):
        return
    for path, commit in recorded(place).items():
        lent, own = f"{main}/{path}", f"{place.root}/{path}"
        if os.path.realpath(own) == own:
            yield lent, own, commit
            if _is_filled(own):
                yield from _pairs(locate(own), lent)


def _is_filled(root: str) -> bool:
    return os.path.exists(f"{root}/.git")


def _clone(lent: Place, own: str, commit: str, draft: str) -> None:
    """Made aside, since half a checkout would count as the worker's change."""
    shutil.rmtree(draft, ignore_errors=True)  # A killed process may have left it.
    try:
        git.run(lent, *git.NO_HOOKS, "clone", "--quiet", "--shared", "--no-checkout", "-oorigin", ".", draft)
        _check_out(clone := locate(draft), commit)
        # A push must not land in the user's checkout.
        url = git.run(lent, "config", "--default=", "remote.origin.url")
        git.run(clone, "remote", *(("set-url", "origin", url) if url else ("remove", "origin")))
        os.rename(draft, own)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _follow(own: Place, commit: str) -> None:
    """A merge moves only the recorded commit, so that the files would look like a change back."""
    head, lent = git.head(own), git.commit_of(own, _LENT)
    if head == commit:
        git.run(own, *git.NO_HOOKS, "update-ref", _LENT, commit)
    elif head == lent:
        _check_out(own, commit)


def _check_out(own: Place, commit: str) -> None:
    git.run(own, *git.NO_HOOKS, "checkout", "--quiet", "--no-recurse-submodules", "--detach", commit)
    git.run(own, *git.NO_HOOKS, "update-ref", _LENT, commit)
