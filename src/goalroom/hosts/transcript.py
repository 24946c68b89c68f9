"""Token counts from Claude Code's transcripts, since its hooks report none."""

import os
from contextlib import suppress

import msgspec
from msgspec import Struct


class _Usage(Struct):
    input_tokens: int = 0
    cache_creation_input_tokens: int | None = None
    output_tokens: int = 0


class _Message(Struct):
    id: str
    usage: _Usage


class _Line(Struct):
    message: _Message


class Transcript:
    """Reads on from where it left off, so a long session costs no more than a short one."""

    def __init__(self) -> None:
        self._path = ""
        self._offset = 0
        self._total = 0
        self._latest = "", 0

    def follow(self, path: str, *, from_start: bool = False) -> None:
        if path and path != self._path:
            self._path = path
            self._offset = 0 if from_start or not os.path.isfile(path) else os.path.getsize(path)

    def new_tokens(self) -> int:
        if not self._path:
            return 0
        before = self._total
        with suppress(OSError), open(self._path, "rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # Still being written.
                    break
                self._offset += len(line)
                with suppress(msgspec.DecodeError):
                    self._count(msgspec.json.decode(line, type=_Line).message)
        return self._total - before

    def _count(self, message: _Message) -> None:
        # Each block of one response has a line of its own, and each repeats the usage so far.
        usage, (latest, counted) = message.usage, self._latest
        tokens = usage.input_tokens + (usage.cache_creation_input_tokens or 0) + usage.output_tokens
        self._total += tokens - (counted if message.id == latest else 0)
        self._latest = message.id, tokens
