"""Waking a Codex thread, and finding the thread that /clear replaced."""

import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from goalroom.hosts.events import WAKE
from goalroom.workspace.place import Place

QUEUE_TIMEOUT_S = 30
NO_TERMINAL = frozenset({"app-server", "exec", "queue", "sandbox", "--no-daemon"})


def wake(host_pid: int, thread: str) -> None:
    """If this fails, the mail still waits for the next prompt, and its sender sees that it is unread."""
    with suppress(OSError, psutil.Error, subprocess.TimeoutExpired):
        command = [psutil.Process(host_pid).exe(), "queue", "--thread", thread, "--message", WAKE]
        subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=QUEUE_TIMEOUT_S)


def succeed(place: Place, host_pid: int, thread: str) -> str | None:
    """Note that a terminal now shows `thread`, and return the thread that it showed before.

    Nothing that the daemon sends names a terminal, so this knows only when there is just one to choose from.
    """
    terminals = _terminals(place, host_pid)
    if len(terminals) != 1:
        return None
    note = Path(place.state, "run", "terminals", f"{terminals[0].pid}.{terminals[0].create_time():.0f}")
    note.parent.mkdir(parents=True, exist_ok=True)
    earlier = note.read_text() if note.exists() else None
    note.write_text(thread)
    for other in note.parent.iterdir():
        if not psutil.pid_exists(int(other.stem)):
            other.unlink(missing_ok=True)
    return earlier


def _terminals(place: Place, host_pid: int) -> list[psutil.Process]:
    """The Codex processes that could be showing a thread of this host in this worktree."""
    host = psutil.Process(host_pid)
    if "app-server" not in (arguments := host.cmdline()):
        return [host]
    found = []
    for process in psutil.process_iter(["name"]) if "--managed-daemon" in arguments else ():
        with suppress(psutil.Error):
            if process.info["name"] == "codex" and NO_TERMINAL.isdisjoint(words := process.cmdline()):
                is_redirected = any(word.startswith(("-C", "--cd")) for word in words)
                if is_redirected or Path(process.cwd()).is_relative_to(place.root):
                    found.append(process)
    return found
