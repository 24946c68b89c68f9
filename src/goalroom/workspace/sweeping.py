"""Deleting the files of a checkout that Goalroom made."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_THREADS = 16
"""Deleting a file mostly waits for the disk, so more threads than cores still help."""
_FILES_A_TASK = 100


def sweep(root: str, since_ns: int = 0) -> None:
    """Delete each file that was made or touched since then, and each empty folder. The top `.git` stays.

    A folder that was touched gets the usual mode back, since a check may have made it read-only.
    """
    usual_mode, spared = os.stat(os.path.dirname(root)).st_mode, f"{root}/.git"
    folders, files = [root], []
    for folder in folders:  # It grows as folders are found.
        status = os.lstat(folder)
        if status.st_ctime_ns >= since_ns and status.st_mode != usual_mode:
            os.chmod(folder, stat.S_IMODE(usual_mode))
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            elif entry.path != spared and entry.stat(follow_symlinks=False).st_ctime_ns >= since_ns:
                files.append(entry.path)
    tasks = (files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK))
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(_unlink, tasks))
    for folder in reversed(folders[1:]):
        with suppress(OSError):  # It is not empty.
            os.rmdir(folder)


def _unlink(files: list[str]) -> None:
    for file in files:
        os.unlink(file)
