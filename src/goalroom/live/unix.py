"""Unix sockets in a folder that only this user can enter. A connection carries one frame each way."""

import fcntl
import os
import socket
import stat
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256

from goalroom.core.messages import Address
from goalroom.core.refusal import LATER, Refusal
from goalroom.live.transport import MAX_FRAME_BYTES, Absent, Handler, Silent, Taken

MAX_CONNECTIONS = 128
READ_TIMEOUT_S = 2.0

_MAGIC = b"GRM1"
_HEADER = struct.Struct("!4sI")


def socket_folder() -> str:
    # Not TMPDIR or XDG_RUNTIME_DIR: hosts pass on different variables, and all must agree on the folder.
    # Not the state directory: its path may pass the 104 bytes that macOS allows a socket.
    return f"/tmp/goalroom-{os.getuid()}"


class UnixTransport:
    def __init__(self, state: str) -> None:
        # The inode names the project however its path is spelt, and tells it from a copy of itself.
        found = os.stat(state)
        self._project = f"{found.st_dev}:{found.st_ino}"
        self._folder = private_socket_folder()

    def path(self, address: Address) -> str:
        name = sha256(f"{self._project}:{address.name}".encode()).hexdigest()[:24]
        return f"{self._folder}/{name}.{address.epoch}"

    def listen(self, address: Address, handler: Handler) -> Callable[[], None]:
        path = self.path(address)
        folder = os.open(private_socket_folder(), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # Or two newcomers could both replace a dead socket.
            if _is_live(path):
                raise Taken
            for left_behind in (path, self.path(Address(address.name, address.epoch - 1))):
                with suppress(FileNotFoundError):
                    os.unlink(left_behind)
            return _Listener(path, handler).close
        finally:
            os.close(folder)

    def request(self, address: Address, frame: bytes, timeout_s: float) -> bytes:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout_s)
            try:
                connection.connect(self.path(address))
                _write(connection, frame)
                return _read(connection, timeout_s)
            except (FileNotFoundError, ConnectionRefusedError):
                raise Absent from None
            except OSError:
                raise Silent from None

    def close(self) -> None:
        """Nothing stays open between requests."""


class _Listener:
    def __init__(self, path: str, handler: Handler) -> None:
        self._path = path
        self._handler = handler
        self._closing = False
        self._reading: dict[socket.socket, None] = {}
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(path)
        os.chmod(path, 0o600)
        self._socket.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, name="goalroom-listen", daemon=True).start()

    def close(self) -> None:
        self._closing = True
        _is_live(self._path)  # Only a connection wakes accept() on every system.
        with suppress(FileNotFoundError):
            os.unlink(self._path)

    def _accept(self) -> None:
        with self._socket:
            while not self._closing:
                try:
                    connection, _ = self._socket.accept()
                except OSError:  # Out of descriptors, or the peer left first.
                    time.sleep(0.05)
                    continue
                if self._closing or not self._admit():
                    connection.close()
                    continue
                self._reading[connection] = None
                threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _admit(self) -> bool:
        """Take a slot, if need be from the connection that has been slowest to say anything."""
        if self._slots.acquire(blocking=False):
            return True
        for dawdler in list(self._reading)[:1]:
            with suppress(OSError):
                dawdler.shutdown(socket.SHUT_RDWR)
        return self._slots.acquire(timeout=READ_TIMEOUT_S)

    def _answer(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(OSError):
                try:
                    frame = _read(connection, READ_TIMEOUT_S)
                except OSError:
                    frame = b""  # The handler refuses it like any other malformed frame.
                del self._reading[connection]
                _write(connection, self._handler(frame))
        finally:
            self._slots.release()


def private_socket_folder() -> str:
    folder = socket_folder()
    os.makedirs(folder, mode=0o700, exist_ok=True)
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise Refusal(
            "socket_folder_unsafe",
            f"{folder} is not a folder that only you can enter.",
            "Remove it; Goalroom will make it again.",
            LATER,
        )
    return folder


def _is_live(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except BlockingIOError:  # Its backlog is full.
            return True
        except OSError:
            return False
        return True


def _write(connection: socket.socket, frame: bytes) -> None:
    connection.sendall(_HEADER.pack(_MAGIC, len(frame)) + frame)


def _read(connection: socket.socket, timeout_s: float) -> bytes:
    deadline = time.monotonic() + timeout_s
    received = bytearray()
    size = _HEADER.size
    while len(received) < size:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        chunk = connection.recv(65536)
        received += chunk
        if not chunk or not _MAGIC.startswith(received[: len(_MAGIC)]):
            raise ConnectionError
        if len(received) >= _HEADER.size:
            size = _HEADER.size + _HEADER.unpack_from(received)[1]
        if size > _HEADER.size + MAX_FRAME_BYTES:
            raise ConnectionError
    return bytes(received[_HEADER.size : size])
