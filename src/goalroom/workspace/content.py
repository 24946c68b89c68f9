"""Content digests: git tree ids of what a worktree holds, committed or not."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

from goalroom.core.hashing import text_hash
from goalroom.core.paths import within
from goalroom.core.refusal import Refusal
from goalroom.workspace import git
from goalroom.workspace.place import Place, locate

Leftovers = tuple[tuple[str, str], ...]
"""Files that checks left behind, as (path, blob id)."""

OWN_FOLDERS = (".goals", ".pi/coms")
# These are left out even when tracked, or a careless `git add -A` would void an approval.
TOOL_CACHES = (
    "__pycache__",
    ".DS_Store",
    ".coverage",
    ".eslintcache",
    ".hypothesis",
    ".mypy_cache",
    ".nox",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
)
GITLINK = "160000"
MANY_UNTRACKED = 500

# Each of these, set otherwise by the user, lets git overlook an edit or write beside the real index.
_SETTINGS = (
    "core.checkStat=default",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.trustctime=true",
    "core.untrackedCache=false",
    "index.sparse=false",
)


class Change(NamedTuple):
    status: str
    """A, M, D, or T where a file became a link or the reverse."""
    path: str


class Entry(NamedTuple):
    mode: str
    blob: str
    path: str


class Index:
    """A private index, so that the user's is never written or locked."""

    def __init__(self, place: Place, file: str) -> None:
        self.place = place
        self.file = file

    def git(self, *args: str, fields: Iterable[str] = ()) -> str:
        settings = (word for setting in _SETTINGS for word in ("-c", setting))
        env = {"GIT_INDEX_FILE": self.file}
        return git.run(self.place, *settings, *args, stdin=git.joined(fields), env=env)

    def update(self, option: str, paths: list[str]) -> None:
        if paths:
            self.git("update-index", option, "-z", "--stdin", fields=paths)

    def add(self, files: list[str]) -> None:
        if files:  # `--remove` forgives a file that a peer deleted since it was listed.
            self.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", fields=files)

    def put(self, entries: list[Entry]) -> None:
        if entries:
            lines = (f"{mode} {blob}\t{path}" for mode, blob, path in entries)
            self.git("update-index", "-z", "--index-info", fields=lines)


@contextmanager
def private_index(place: Place, copy_of: str | None = None) -> Iterator[Index]:
    """A copy keeps its file's time, by which git knows the entries that are too recent to trust."""
    try:
        with tempfile.TemporaryDirectory(prefix="goalroom-") as folder:
            index = Index(place, os.path.join(folder, "index"))
            if copy_of:
                with suppress(FileNotFoundError):
                    shutil.copy2(copy_of, index.file)
            yield index
    except OSError as error:
        raise git.failure(str(error)) from None


def snapshot(place: Place, leftovers: Leftovers = ()) -> str:
    """The digest of tracked and untracked files, less ignored ones, caches, leftovers and our own."""
    try:
        return _snapshot(place, leftovers)
    except Refusal:
        if not os.path.exists(_memo_of(place)):
            raise
    with suppress(OSError):  # It may name blobs that git has pruned since.
        os.unlink(_memo_of(place))
    return _snapshot(place, leftovers)


def _snapshot(place: Place, leftovers: Leftovers) -> str:
    # Starting from the user's index spares git from reading unchanged files.
    with private_index(place, place.git_dir and os.path.join(place.git_dir, "index")) as index:
        listing = "\0" + index.git("ls-files", "-z", "-v", "--stage")
        index.update("--force-remove", _never_content(place, listing))
        _reveal_hidden(index, listing)
        index.git("add", "--update")
        nested = _add_untracked(index) + re.findall(rf"\0. {GITLINK} [^\t]+\t([^\0]+)", listing)
        index.put([entry for path in nested if (entry := _nested(place, path))])
        return without(place, index.git("write-tree"), leftovers)


def committed(place: Place, commit: str, leftovers: Leftovers = ()) -> str:
    """The digest that a clean checkout of `commit` has."""
    with private_index(place) as index:
        index.git("read-tree", commit)
        index.update("--force-remove", _never_content(place, index.git("ls-files", "-z", "--stage")))
        return without(place, index.git("write-tree"), leftovers)


def without(place: Place, tree: str, leftovers: Leftovers) -> str:
    """`tree` less each leftover that still holds what the check wrote."""
    known = set(leftovers)
    found = [e.path for e in entries(place, tree, [path for path, _ in known]) if (e.path, e.blob) in known]
    if not found:
        return tree
    with private_index(place) as index:
        index.git("read-tree", tree)
        index.update("--force-remove", found)
        return index.git("write-tree")


def entries(place: Place, tree: str, paths: Iterable[str]) -> list[Entry]:
    """The files of `tree` at or under `paths`."""
    wanted, found = list(paths), []
    for start in range(0, len(wanted), 200):  # A command line has a limited length.
        for line in git.split(git.run(place, "ls-tree", "-rz", tree, "--", *wanted[start : start + 200])):
            details, _, path = line.partition("\t")
            mode, _, blob = details.split()
            found.append(Entry(mode, blob, path))
    return found


def changes(place: Place, old: str | None, new: str) -> list[Change]:
    """What differs between two commits or trees. A rename is a deletion and an addition."""
    fields = git.split(
        git.run(place, *git.DIFF, "-z", "--name-status", old or committed(place, "--empty"), new)
    )
    found = map(Change, fields[::2], fields[1::2])
    # A commit may hold what no digest does, and that is no deletion.
    return [change for change in found if change.status != "D" or is_content(place, change.path)]


def diff(place: Place, old: str | None, new: str, paths: tuple[str, ...] = ()) -> str:
    patch = git.run(place, *git.DIFF, "--patch", committed(place, old or "--empty"), new, "--", *paths)
    return os.fsencode(patch).decode(errors="replace")


def is_content(place: Place, path: str) -> bool:
    return not within(_own(place), path) and set(path.split("/")).isdisjoint(TOOL_CACHES)


@cache
def _own(place: Place) -> tuple[str, ...]:
    return (*OWN_FOLDERS, os.path.relpath(place.state, place.root))


def _never_content(place: Place, listing: str) -> list[str]:
    """The caches and files of our own in an index listing."""
    if not any(name in listing for name in (*_own(place), *TOOL_CACHES)):
        return []
    paths = (line.partition("\t")[2] for line in git.split(listing))
    return [path for path in paths if not is_content(place, path)]


def _reveal_hidden(index: Index, listing: str) -> None:
    """Clear the flags by which a user tells git not to look at a file."""
    place = index.place
    assumed = re.findall(r"\0[a-z] [^\t]+\t([^\0]+)", listing)
    skipped = re.findall(r"\0[Ss] [^\t]+\t([^\0]+)", listing)
    if skipped and git.run(place, "config", "--bool", "--default=false", "core.sparseCheckout") == "true":
        # A file outside a sparse checkout is absent without having been deleted.
        skipped = [path for path in skipped if os.path.lexists(os.path.join(place.root, path))]
    removed = set(_never_content(place, listing))
    index.update("--no-assume-unchanged", [path for path in assumed if path not in removed])
    index.update("--no-skip-worktree", [path for path in skipped if path not in removed])


def _add_untracked(index: Index) -> list[str]:
    """Add untracked files, and return the repositories nested among them."""
    caches = (f"--exclude={name}" for name in TOOL_CACHES)
    others = git.split(index.git("ls-files", "-z", "--others", "--exclude-standard", *caches))
    own = _own(index.place)
    paths = [path for path in others if not (path.startswith(own) and within(own, path))]
    files = [path for path in paths if not path.endswith("/")]
    if len(files) < MANY_UNTRACKED:
        index.add(files)
    else:
        index.git("update-index", "-z", "--index-info", fields=_remembered(index.place, files))
    return [path.removesuffix("/") for path in paths if path.endswith("/")]


def _remembered(place: Place, files: list[str]) -> list[str]:
    """Index entries for untracked files. An index of their own spares git from reading the unchanged ones."""
    kept = _memo_of(place)
    with private_index(place, kept) as memo:
        memo.update("--force-remove", list(set(git.split(memo.git("ls-files", "-z"))).difference(files)))
        memo.add(files)
        with suppress(OSError):  # Looking at a project must not create its state folder.
            os.replace(shutil.copy2(memo.file, f"{kept}.{os.urandom(4).hex()}"), kept)
        return git.split(memo.git("ls-files", "-z", "--stage"))


def _memo_of(place: Place) -> str:
    return os.path.join(place.state, "run", f"untracked-{text_hash(ascii(place.root))[:12]}")


def _nested(place: Place, path: str) -> Entry | None:
    """A nested repository counts as its commit while it is clean, and else as its own digest."""
    root = os.path.join(place.root, path)
    if not os.path.exists(os.path.join(root, ".git")):
        return None
    inner = locate(root)
    if inner.common_dir == place.common_dir:
        return None  # Another worktree of this project, where a host keeps a peer's work.
    tree, commit = snapshot(inner), git.head(inner)
    return Entry(GITLINK, commit if commit and committed(inner, commit) == tree else tree, path)
