"""How clones of one repository find the same project in a database."""

import os
import subprocess

from goalroom.core.refusal import LATER, Refusal
from goalroom.store import locks
from goalroom.store.choice import SETTING, SHARED_MARK
from goalroom.store.sqlite import write_failed


def remembered(state: str) -> str | None:
    try:
        with open(os.path.join(state, SHARED_MARK), encoding="utf-8-sig", errors="replace") as mark:
            return mark.read().strip() or None
    except OSError:
        return None


def remember(state: str, name: str) -> None:
    """From now on this clone keeps to the project, whatever is checked out, and has no local store."""
    if remembered(state) == name:
        return
    try:
        descriptor = locks.open_private(draft := os.path.join(state, f"{SHARED_MARK}.{os.urandom(4).hex()}"))
        with open(descriptor, "w", encoding="utf-8") as mark:
            mark.write(f"{name}\n")
        os.replace(draft, os.path.join(state, SHARED_MARK))
    except OSError as error:
        raise write_failed(state, error) from None


def from_history(state: str) -> str:
    """The first commit, which clones share wherever they are and whatever their remotes are called."""
    git_dir = os.path.dirname(state)
    if os.path.exists(os.path.join(git_dir, "shallow")):
        raise _unnamed("this clone is shallow", "Run `git fetch --unshallow`")
    argv = ["git", "--git-dir", git_dir, "--no-replace-objects", "rev-list", "--first-parent"]
    env = {"PATH": os.environ.get("PATH", os.defpath)}
    try:
        first = subprocess.check_output(
            [*argv, "--max-parents=0", "HEAD"], env=env, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        cause = "the state directory is not in a git directory that has a commit"
        raise _unnamed(cause, "Make a first commit, and leave GOALS_STATE_DIR unset") from None
    return first.decode()[:16]


def missing(state: str) -> Refusal:
    """A wrong URL or an emptied database must not pass for a new project."""
    message = f"The database in {SETTING} does not have the project that this clone has used."
    mark = os.path.join(state, SHARED_MARK)
    step = f"Ask the user to correct the URL or restore the database. To start afresh, they delete {mark}."
    return Refusal("project_missing", message, step, LATER)


def name_dropped(state: str, name: str) -> Refusal:
    message = f"This clone last used project={name}, and {SETTING} names no project."
    step = f"Put that back or, for the repository's own project, delete {os.path.join(state, SHARED_MARK)}."
    return Refusal("project_unnamed", message, step, LATER)


def _unnamed(cause: str, step: str) -> Refusal:
    message = f"A shared project is named after its repository's first commit, and {cause}."
    return Refusal("project_unnamed", message, f"{step}; or add ?project=NAME to {SETTING}.", LATER)
