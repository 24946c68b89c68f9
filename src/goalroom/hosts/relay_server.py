"""The server's end of `goalroom hook`."""

import errno
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

from goalroom.hosts.relay import link_path
from goalroom.live.unix import private_socket_folder

MAX_PAYLOAD_BYTES = 64 << 20


class RelayServer(ThreadingUnixStreamServer):
    daemon_threads = True

    def __init__(self, state: str, answer: Callable[[bytes], bytes]) -> None:
        self.answer = answer
        self._state = state
        self._path = os.path.join(private_socket_folder(), f"hook-{os.urandom(8).hex()}")
        self._links: set[str] = set()
        _sweep(os.path.dirname(link_path(state, "")))
        super().__init__(self._path, _Handler)
        threading.Thread(target=self.serve_forever, args=(None,), daemon=True).start()

    def announce(self, agent_id: str) -> None:
        link = link_path(self._state, agent_id)
        os.makedirs(os.path.dirname(link), exist_ok=True)
        os.symlink(self._path, draft := f"{link}.{os.getpid()}")
        os.replace(draft, link)
        self._links.add(link)

    def close(self) -> None:
        for link in self._links:
            with suppress(OSError):
                if os.readlink(link) == self._path:  # A successor may have taken the name.
                    os.unlink(link)
        with suppress(OSError):
            os.unlink(self._path)


def _sweep(folder: str) -> None:
    """Remove what killed servers left behind."""
    for link in Path(folder).glob("*"):
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(target := os.readlink(link)) in (errno.ECONNREFUSED, errno.ENOENT):
                link.unlink()
                if Path(target).is_socket():
                    os.unlink(target)


class _Handler(StreamRequestHandler):
    server: RelayServer

    def handle(self) -> None:
        with suppress(Exception):  # With no answer, the command does the work itself and reports any fault.
            self.wfile.write(self.server.answer(self.rfile.read(MAX_PAYLOAD_BYTES)))
