"""Where agents run: the panes of a tmux server of the team's own, or no terminal at all."""

import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from typing import IO, NoReturn, Protocol

from goalroom.core.hashing import text_hash
from goalroom.core.refusal import LATER, Refusal
from goalroom.live.unix import private_socket_folder

TAIL_BYTES = 2048


class Screens(Protocol):
    def start(self, seat: str, argv: list[str]) -> None: ...

    def tail(self, seat: str) -> str:
        """What the agent last printed, to show a person why it did not start. It is never stored."""

    def is_watched(self) -> bool: ...

    def close(self) -> None: ...


class Tmux:
    """With a server to itself, a team has the launcher's environment and cannot harm another session."""

    def __init__(self, state: str, team: str) -> None:
        import libtmux

        self.socket = f"{private_socket_folder()}/{text_hash(f'{state}:{team}')[:24]}.tmux"
        self._session = team
        self._server = libtmux.Server(socket_path=self.socket)

    @staticmethod
    def require() -> None:
        if not shutil.which("tmux"):
            raise Refusal("tmux_missing", "tmux is not on PATH.", "Install it, or pass --headless.")

    def start(self, seat: str, argv: list[str]) -> None:
        panes = self._panes()
        window = ("-d", "-n", seat, "-P", "-F", "#{pane_id}")
        if seat in panes:
            self._tmux("respawn-pane", "-k", "-t", panes[seat], *argv)
            return
        if panes:
            opened = self._tmux("new-window", *window, "-t", f"={self._session}:", *argv)
        else:
            # These come first, since the user's own settings could end the session or lose its last words.
            keep = ("set", "-g", "remain-on-exit", "on", ";", "set", "-g", "destroy-unattached", "off", ";")
            session = ("new-session", *window, "-s", self._session, "-x", "200", "-y", "50")
            opened = self._tmux("start-server", ";", *keep, *session, *argv)
        self._tmux("set", "-p", "-t", opened[-1], "@seat", seat)

    def tail(self, seat: str) -> str:
        pane = self._panes().get(seat)
        lines = self._tmux("capture-pane", "-p", "-J", "-S", "-50", "-t", pane) if pane else []
        return "\n".join(line.rstrip() for line in lines if line.strip())[-TAIL_BYTES:]

    def is_watched(self) -> bool:
        return bool(self._server.cmd("list-clients").stdout)

    def attach(self, seat: str) -> NoReturn:
        if not (pane := self._panes().get(seat)):
            step = "`goalroom team status` lists the seats, and `goalroom team up` starts them."
            raise Refusal("pane_missing", f"No pane is open for {seat[:64]!r}.", step, LATER)
        self._tmux("select-window", "-t", pane)
        env = {name: value for name, value in os.environ.items() if name != "TMUX"}
        os.execvpe("tmux", ["tmux", "-S", self.socket, "attach-session", "-t", f"={self._session}"], env)

    def close(self) -> None:
        if os.path.exists(self.socket):
            self._server.cmd("kill-server")
            with suppress(FileNotFoundError):
                os.unlink(self.socket)

    def _panes(self) -> dict[str, str]:
        """By id, because the numbering of windows and panes is the user's to change."""
        rows = self._server.cmd("list-panes", "-a", "-F", "#{@seat} #{pane_id}").stdout
        return {seat: pane for seat, _, pane in (row.rpartition(" ") for row in rows) if seat}

    def _tmux(self, *words: str) -> list[str]:
        done = self._server.cmd(*words)
        if done.returncode:
            step = "Check that tmux 3.0 or later works here, or pass --headless."
            raise Refusal("tmux_failed", f"tmux said: {' '.join(done.stderr)}", step, LATER)
        return done.stdout


class Headless:
    def __init__(self, *, stays: bool) -> None:
        """Output can be read only by a launcher that `stays`: a pipe with no reader would kill the agent."""
        self._stays = stays
        self._keepers: dict[str, subprocess.Popen[bytes]] = {}
        self._tails: dict[str, bytes] = {}

    def start(self, seat: str, argv: list[str]) -> None:
        self._bury(seat)
        self._tails[seat] = b""
        self._keepers[seat] = keeper = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if self._stays else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        if keeper.stdout:
            threading.Thread(target=self._drain, args=(seat, keeper.stdout), daemon=True).start()

    def tail(self, seat: str) -> str:
        return self._tails.get(seat, b"").decode(errors="replace").strip()

    def is_watched(self) -> bool:
        return False

    def close(self) -> None:
        for seat in list(self._keepers):
            self._bury(seat)

    def _drain(self, seat: str, output: IO[bytes]) -> None:
        with output:
            while chunk := os.read(output.fileno(), 1 << 16):
                self._tails[seat] = (self._tails[seat] + chunk)[-TAIL_BYTES:]

    def _bury(self, seat: str) -> None:
        """End what a killed keeper could not. Until it is waited for, its id cannot be anyone else's."""
        if keeper := self._keepers.pop(seat, None):
            with suppress(OSError):
                os.killpg(keeper.pid, signal.SIGKILL)
            keeper.wait()
