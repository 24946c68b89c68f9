"""A small program that runs one command and sees that nothing it started outlives it.

Its standard input is a lifeline. When that closes, because Goalroom gave up on the command or was
itself killed, the command is ended.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

PR_SET_CHILD_SUBREAPER = 36
MARK = "GOALROOM_KEPT_BY"
NOT_STARTED = 127


def main(argv: list[str]) -> int:
    adopt_orphans()
    try:
        command = subprocess.Popen(argv, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(f"Cannot run {argv[0]}: {error.strerror}. Checks run without a shell.")
        return NOT_STARTED
    threading.Thread(target=_watch_lifeline, args=(command,), daemon=True).start()
    status = command.wait()
    with suppress(OSError):
        os.killpg(command.pid, signal.SIGKILL)
    end_descendants()
    return status if status >= 0 else 128 - status


def adopt_orphans() -> None:
    """Call this before starting anything that `end_descendants` is to find."""
    if sys.platform == "linux":
        # Orphans now become our children instead of init's, even those in a session of their own.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.environ[f"{MARK}_{os.getpid()}"] = "1"


def end_descendants() -> None:
    (_end_adopted if sys.platform == "linux" else _end_marked)()


def _watch_lifeline(command: subprocess.Popen[bytes]) -> None:
    os.read(0, 1)
    command.kill()


def _end_adopted() -> None:
    with suppress(ChildProcessError):  # No child is left.
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            import psutil

            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
            os.wait()


def _end_marked() -> None:
    """Where orphans cannot be adopted, they are known by the environment that they inherited."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and f"{MARK}_{os.getpid()}" in process.environ():
                process.kill()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
