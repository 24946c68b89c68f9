"""Listing the held locks removes the others' files, which must never give one lock two holders."""

import os
import subprocess
import sys

import pytest

from goalroom.store import locks

CONTENDER = """
import os
from goalroom.store import locks
for _ in range(300):
    locks.held_in("seats")
    if lock := locks.hold(os.path.abspath("seats/ann")):
        os.mkdir("occupied")
        assert "ann" in locks.held_in("seats")
        os.rmdir("occupied")
        lock.release()
"""


def test_processes_that_take_and_list_a_lock_never_hold_it_together():
    contenders = [subprocess.Popen([sys.executable, "-c", CONTENDER]) for _ in range(4)]
    assert [each.wait() for each in contenders] == [0] * 4


# NFS and FUSE disks hide a file that is removed while it is open, so it keeps its link.
@pytest.mark.parametrize("remove", [os.unlink, lambda path: os.rename(path, "hidden")], ids=["local", "fuse"])
def test_a_file_that_is_removed_as_it_is_taken_is_not_the_lock(remove, monkeypatch):
    def open_and_lose(path):
        monkeypatch.setattr(locks, "open_private", open_private)
        descriptor = open_private(path)
        remove(path)
        return descriptor

    open_private = locks.open_private
    monkeypatch.setattr(locks, "open_private", open_and_lose)
    lock = locks.hold(path := os.path.abspath("ann"))
    assert locks.is_held(path)
    lock.release()
