"""Adding thousands of untracked files to an index, without reading the unchanged ones each time."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from goalroom.core.hashing import text_hash
from goalroom.core.refusal import Refusal
from goalroom.workspace import git
from goalroom.workspace.index import Index, private_index
from goalroom.workspace.place import Place

MANY = 500
_SMALL_BYTES = 64 << 10
_PACK_BYTES = 16 << 20


def add(index: Index, files: list[str]) -> None:
    """Their entries come from an index that is kept for them."""
    try:
        _add(index, files)
    except Refusal:
        with suppress(OSError):  # It is damaged, or names blobs that git has pruned since.
            os.unlink(_kept(index.place))
        _add(index, files)


def _add(index: Index, files: list[str]) -> None:
    place, began = index.place, time.time() - 1  # The clock of a filesystem lags a little.
    with private_index(place, kept := _kept(place)) as memo:
        known = set(git.split(memo.git("ls-files", "-z")))
        memo.remove(list(known.difference(files)))
        if len(new := [file for file in files if file not in known]) >= MANY:
            for blobs in _batches(place, new):
                git.attempt(place, "fast-import", "--quiet", "--depth=0", stdin=blobs)
        memo.add(files)
        memo.git("write-tree")  # It fails if a blob is missing.
        # Git trusts each entry that is older than the index, but a file may have changed since it was read.
        os.utime(memo.file, (began, began))
        with suppress(OSError):  # Looking at a project must not create its state folder.
            os.replace(shutil.copy2(memo.file, f"{kept}.{os.urandom(4).hex()}"), kept)
        index.git("update-index", "-z", "--index-info", fields=git.split(memo.git("ls-files", "-z", "-s")))


def _batches(place: Place, files: list[str]) -> Iterator[bytes]:
    """Small files, to be stored in a few packs. Git then finds them there, and writes no file for each."""
    batch = bytearray()
    for file in files:
        with suppress(OSError):
            status = os.lstat(path := f"{place.root}/{file}")
            if stat.S_ISREG(status.st_mode) and status.st_size <= _SMALL_BYTES:
                with open(path, "rb", buffering=0) as source:
                    data = source.read(_SMALL_BYTES)
                batch += b"blob\ndata %d\n%b\n" % (len(data), data)
        if len(batch) >= _PACK_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def _kept(place: Place) -> str:
    return os.path.join(place.state, "run", f"untracked-{text_hash(ascii(place.root))[:12]}")
