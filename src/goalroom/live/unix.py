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

from goalroom.core.post.messages import Address
from goalroom.core.refusal import LATER, Refusal
from goalroom.live.transport import MAX_FRAME_BYTES, Absent, Handler, InFlight, Silent, Taken

MAX_CONNECTIONS = 128
SPARE_THREADS = 2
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
    """Each thread answers the connection that it accepted, so a message waits for no thread to start."""

    def __init__(self, path: str, handler: Handler) -> None:
        self._path = path
        self._handler = handler
        self._closing = False
        self._in_flight = InFlight()
        self._counting = threading.Lock()
        self._threads = self._idle = 0
        self._reading: dict[socket.socket, None] = {}
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(path)
        os.chmod(path, 0o600)
        self._socket.listen(socket.SOMAXCONN)
        self._start_thread()

    def close(self) -> None:
        with self._counting:
            self._closing = True
            for _ in range(self._idle):
                _is_live(self._path)  # Only a connection wakes accept() on every system.
        with suppress(FileNotFoundError):
            os.unlink(self._path)
        self._in_flight.drain()

    def _start_thread(self) -> None:
        self._threads += 1
        self._idle += 1
        threading.Thread(target=self._serve, name="goalroom-listen", daemon=True).start()

    def _serve(self) -> None:
        while True:
            try:
                connection, _ = self._socket.accept()
            except OSError:  # Out of descriptors, or the peer left first.
                time.sleep(0.05)
                continue
            with connection, suppress(OSError):
                if self._get_busy(connection):
                    self._answer(connection)
            if not self._stay():
                return

    def _get_busy(self, connection: socket.socket) -> bool:
        """See that somebody is left to accept, if need be by dropping the slowest to say anything."""
        with self._counting:
            self._idle -= 1
            if self._closing:
                return False
            if not self._idle and self._threads < MAX_CONNECTIONS:
                self._start_thread()
            elif not self._idle and self._reading:
                del self._reading[slowest := next(iter(self._reading))]
                with suppress(OSError):
                    slowest.shutdown(socket.SHUT_RDWR)
            self._reading[connection] = None
            return True

    def _answer(self, connection: socket.socket) -> None:
        try:
            frame = _read(connection, READ_TIMEOUT_S)
        except OSError:
            frame = b""  # The handler refuses it like any other malformed frame.
        with self._counting:
            self._reading.pop(connection, None)
        with self._in_flight:
            _write(connection, self._handler(frame))

    def _stay(self) -> bool:
        with self._counting:
            if not self._closing and self._idle < SPARE_THREADS:
                self._idle += 1
                return True
            self._threads -= 1
            if not self._threads:
                self._socket.close()
            return False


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
