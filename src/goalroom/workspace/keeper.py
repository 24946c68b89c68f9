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
MARK = "GOALROOM_CHECK_KEEPER"
NOT_STARTED = 127


def main(argv: list[str]) -> int:
    if sys.platform == "linux":
        # Orphans now become our children instead of init's, even those in a session of their own.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    env = {**os.environ, MARK: str(os.getpid())}
    try:
        command = subprocess.Popen(argv, stdin=subprocess.DEVNULL, env=env, process_group=0)
    except OSError as error:
        print(f"Cannot run {argv[0]}: {error.strerror}. Checks run without a shell.")
        return NOT_STARTED
    threading.Thread(target=_watch_lifeline, args=(command,), daemon=True).start()
    status = command.wait()
    with suppress(OSError):
        os.killpg(command.pid, signal.SIGKILL)
    if sys.platform == "linux":
        _end_adopted()
    else:
        _end_marked()
    return status if status >= 0 else 128 - status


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
            if process.environ().get(MARK) == str(os.getpid()):
                process.kill()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
