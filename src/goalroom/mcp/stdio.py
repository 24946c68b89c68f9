"""The SDK's transport. Its own hops to a thread for each read and write, which doubles a call's cost."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import anyio
import mcp_types as types
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage

from goalroom.ops.base.arguments import MAX_REQUEST_BYTES

MAX_LINE_BYTES = 4 * MAX_REQUEST_BYTES
_CHUNK_BYTES = 1 << 16


class Wire(ObjectReceiveStream[SessionMessage], ObjectSendStream[SessionMessage]):
    """Both of a server's streams, with one message to a line."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading, self._writing = reading, writing
        self._lines = self._read_lines()
        self._chunk: asyncio.Future[bytes] | None = None
        self._turn = asyncio.Lock()

    async def receive(self) -> SessionMessage:
        async for line in self._lines:
            if len(line) > MAX_LINE_BYTES:
                await self._refuse(
                    types.INVALID_REQUEST, None, f"A message may have up to {MAX_LINE_BYTES >> 20} MiB."
                )
            elif message := _parse(line):
                return SessionMessage(message)
            elif line.strip():
                await self._refuse(*_diagnose(line), "Each line must be one JSON-RPC message in UTF-8.")
        asyncio.get_running_loop().remove_reader(self._reading)  # A closed pipe is always readable.
        raise anyio.EndOfStream

    async def send(self, item: SessionMessage) -> None:
        data = memoryview(f"{item.message.model_dump_json(by_alias=True, exclude_unset=True)}\n".encode())
        async with self._turn:
            while data:
                try:
                    data = data[os.write(self._writing, data) :]
                except BlockingIOError:
                    await anyio.wait_writable(self._writing)

    async def aclose(self) -> None:
        """The descriptors last as long as the process."""

    async def _read_lines(self) -> AsyncIterator[bytearray]:
        pending = bytearray()
        while chunk := await self._read():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                line, pending = pending + end, bytearray()
                yield line
            if len(pending) <= MAX_LINE_BYTES:
                pending += rest

    async def _read(self) -> bytes:
        loop = asyncio.get_running_loop()
        if self._chunk is None:
            try:
                return os.read(self._reading, _CHUNK_BYTES)
            except BlockingIOError:  # Only now, since a file never blocks, and cannot be watched.
                loop.add_reader(self._reading, self._on_readable)
        self._chunk = loop.create_future()
        return await self._chunk

    def _on_readable(self) -> None:
        if self._chunk and not self._chunk.done():
            try:
                self._chunk.set_result(os.read(self._reading, _CHUNK_BYTES))
            except BlockingIOError:
                pass
            except OSError as error:
                self._chunk.set_exception(error)

    async def _refuse(self, code: int, request_id: types.RequestId | None, why: str) -> None:
        """Dropping a line in silence would leave its sender to wait."""
        error = types.ErrorData(code=code, message=why)
        await self.send(SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)))


def _parse(line: bytearray) -> types.JSONRPCMessage | None:
    try:
        message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    except ValueError:
        return None
    # A request whose id is of no valid type passes for a notification.
    is_misread = isinstance(message, types.JSONRPCNotification) and "notifications/" not in message.method
    return None if is_misread and "id" in json.loads(line) else message


def _diagnose(line: bytearray) -> tuple[int, types.RequestId | None]:
    """An error code and an id. Python's parser takes lone surrogates and nesting that the SDK's does not."""
    try:
        match json.loads(line.decode()):
            case {"id": found, "method": _} if type(found) in (int, str) and str(found).isprintable():
                return types.INVALID_REQUEST, found
    except (ValueError, RecursionError):
        return types.PARSE_ERROR, None
    return types.INVALID_REQUEST, None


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
