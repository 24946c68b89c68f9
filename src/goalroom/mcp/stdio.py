"""The wire. The SDK's own streams hop to a thread for each read and write, which doubles a call's cost."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import anyio
import msgspec

from goalroom.ops.base.arguments import MAX_REQUEST_BYTES

MAX_LINE_BYTES = 4 * MAX_REQUEST_BYTES
_PARSE_ERROR, _INVALID_REQUEST = -32700, -32600


class Wire:
    """Lines in and out, as the SDK's `stdio_server` expects of its files."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading, self._writing = reading, writing
        self._turn = anyio.Lock(fast_acquire=True)

    async def __aiter__(self) -> AsyncIterator[str]:
        pending = bytearray()
        while chunk := await self._read():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, pending = pending + end, bytearray()
                if line.strip() and await self._is_message(line):
                    yield line.decode()
            if len(pending) <= MAX_LINE_BYTES:
                pending += rest

    async def write(self, text: str) -> None:
        data = memoryview(text.encode())
        async with self._turn:
            while data:
                try:
                    data = data[os.write(self._writing, data) :]
                except BlockingIOError:
                    await anyio.wait_writable(self._writing)

    async def flush(self) -> None:
        """Nothing is buffered."""

    async def _read(self) -> bytes:
        while True:
            try:
                return os.read(self._reading, 1 << 16)
            except BlockingIOError:
                await anyio.wait_readable(self._reading)

    async def _is_message(self, line: bytearray) -> bool:
        """Answer what the SDK would drop in silence, leaving its sender to wait."""
        if len(line) > MAX_LINE_BYTES:
            return await self._refuse(
                _INVALID_REQUEST, f"A message may have up to {MAX_LINE_BYTES >> 20} MiB."
            )
        try:
            fields = msgspec.json.decode(line.decode(), type=dict[str, msgspec.Raw])
        except (ValueError, RecursionError):
            if b'"method"' in line and _is_json_to_python(line):
                return True  # The SDK can refuse this one by its id.
            return await self._refuse(_PARSE_ERROR, "Each line must be one JSON object in UTF-8.")
        if fields.keys().isdisjoint(("method", "result", "error")):
            return await self._refuse(_INVALID_REQUEST, "This is no JSON-RPC request or response.")
        return True

    async def _refuse(self, code: int, message: str) -> bool:
        reply = {"jsonrpc": "2.0", "id": None, "error": {"code": code, "message": message}}
        await self.write(msgspec.json.encode(reply).decode() + "\n")
        return False


def _is_json_to_python(line: bytearray) -> bool:
    import json

    try:
        return isinstance(json.loads(line.decode()), dict)
    except (ValueError, RecursionError):
        return False


@contextmanager
def claim_stdio() -> Iterator[Wire]:
    """Move the wire to private descriptors, so that no stray print or child process can touch it."""
    reading, writing = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    for descriptor in reading, writing:
        os.set_blocking(descriptor, False)
    try:
        yield Wire(reading, writing)
    finally:
        for descriptor in reading, writing:
            os.set_blocking(descriptor, True)  # A terminal shares this mode with the user's shell.
