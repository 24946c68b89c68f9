"""messages.jsonl and status.jsonl. They are views of the store, so they need no sync of their own."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, NamedTuple

import msgspec

from goalroom.core.hashing import text_hash
from goalroom.core.post.messages import Message, Step
from goalroom.store.locks import open_private
from goalroom.store.store import Store
from goalroom.store.tables.messages import MESSAGES
from goalroom.store.times import timestamp
from goalroom.store.transaction import Transaction

OURS = b'{"schema":"goalroom.'
_TAIL_BYTES = 4096


def _message_fields(message: Message, step: Step) -> dict[str, Any]:
    return {
        "kind": message.kind,
        "roomId": message.room,
        "priority": message.urgency,
        "parentId": message.reply_to,
        "taskHash": message.task_hash,
        "reasonHash": message.reason_hash,
        "sessionHash": message.session_hash,
        "endpointHash": text_hash(f"{message.source.name}.{message.source.epoch}"),
        "artifactRefs": [message.ref] if message.ref else [],
        "requireResponse": message.expects == "required",
        "expiresAt": timestamp(message.expires_at),
    }


def _status_fields(message: Message, step: Step) -> dict[str, Any]:
    return {"outputHash": message.output_hash if step.status in ("answered", "blocked") else None}


class _Ledger(NamedTuple):
    file: str
    schema: str
    steps: slice
    """The steps of a message that get a line."""
    fields: Callable[[Message, Step], dict[str, Any]]

    def lines(self, message: Message) -> Iterator[tuple[int, bytes]]:
        for step in message.steps[self.steps]:
            row = {
                "schema": self.schema,
                "seq": step.seq,
                "timestamp": timestamp(step.at),
                "msgId": message.id,
                "sender": message.sender,
                "receiver": message.receiver,
                "status": step.status,
                **{name: value for name, value in self.fields(message, step).items() if value is not None},
                "bodyStored": False,
            }
            yield step.seq, msgspec.json.encode(row) + b"\n"

    def after(self, tx: Transaction, seq: int) -> bytes:
        lines = (line for message in tx.find(MESSAGES, "last_seq > ?", seq) for line in self.lines(message))
        return b"".join(line for number, line in sorted(lines) if number > seq)

    def position(self, tx: Transaction, line: bytes) -> int | None:
        """The step that this line records, if it is exactly what the store would write."""
        try:
            message = tx.get(MESSAGES, msgspec.json.decode(line, type=_Row).msg_id)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        return next((seq for seq, ours in self.lines(message) if ours == line), None) if message else None


class _Row(msgspec.Struct, rename="camel"):
    msg_id: str


_LEDGERS = (
    _Ledger("messages.jsonl", "goalroom.coms-message.v1", slice(1), _message_fields),
    _Ledger("status.jsonl", "goalroom.coms-status.v1", slice(None), _status_fields),
)
FILES = tuple(ledger.file for ledger in _LEDGERS)


def catch_up(store: Store, folder: str, *, rewrite: bool = False) -> None:
    """Append what is missing. A file that does not end as the store says is written again."""
    with ExitStack() as stack:
        files = [stack.enter_context(_locked(os.path.join(folder, name))) for name in FILES]
        tx = stack.enter_context(store.read())  # After the locks, so that no file is ahead of this view.
        for ledger, file in zip(_LEDGERS, files, strict=True):
            file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            tail = file.read().splitlines(keepends=True)
            seq = ledger.position(tx, tail[-1]) if tail and not rewrite else None
            if seq is None:
                _empty(file, os.path.join(folder, ledger.file))
            file.write(ledger.after(tx, seq or 0))


def departures(store: Store, folder: str) -> list[str]:
    """The ledgers that hold anything but the store's own lines. One that only lags is not among them."""
    found = []
    for ledger in _LEDGERS:
        if os.path.exists(path := os.path.join(folder, ledger.file)):
            with _locked(path) as file, store.read() as tx:
                if not ledger.after(tx, 0).startswith(file.read()):
                    found.append(path)
    return found


def _locked(path: str) -> BinaryIO:
    file = os.fdopen(open_private(path), "r+b")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def _empty(file: BinaryIO, path: str) -> None:
    file.seek(0)
    if not OURS.startswith(start := file.read(len(OURS))):  # Another tool had this folder before us.
        with open(f"{path}.{time.time_ns()}.kept", "xb") as kept:
            kept.write(start + file.read())
    file.seek(0)
    file.truncate()
