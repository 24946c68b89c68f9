"""Writing a message's steps to the store and the ledgers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from goalroom.core.post.messages import Address, Message, Status, advance
from goalroom.ops.base.session import lease_lost, need_seat
from goalroom.store import ledgers
from goalroom.store.store import Store
from goalroom.store.tables.messages import MESSAGES
from goalroom.store.transaction import Transaction
from goalroom.workspace.place import Place

PI_EXTENSION = os.path.join(".pi", "extensions", "goalroom.ts")


def record(tx: Transaction, message: Message, status: Status) -> Message:
    """The record as it is now. A step that comes too late changes nothing."""
    stored = tx.get(MESSAGES, message.id) or message
    latest = tx.first(MESSAGES, "TRUE", order="last_seq DESC")
    advanced = advance(stored, status, tx.now, latest.last_seq + 1 if latest else 1)
    if advanced is not stored:
        tx.put(MESSAGES, advanced)
        tx.about = f"{message.kind} {message.sender} to {message.receiver} {status}"
    return advanced


def ledger_folder(place: Place) -> str:
    primary, git = os.path.split(place.common_dir or "")
    primary = primary if git == ".git" else place.root
    if os.path.exists(os.path.join(primary, PI_EXTENSION)):
        return os.path.join(primary, ".pi", "coms")
    return os.path.join(place.state, "coms")


class Recorder:
    """Transactions for one endpoint, refused once its seat has another holder."""

    def __init__(self, store: Store, place: Place, seat: str, address: Address) -> None:
        self.store, self.place, self.seat, self.address = store, place, seat, address

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self.store.read() as tx:
            self._fence(tx)
            yield tx

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        with self.store.write(self.seat, "mail") as tx:
            self._fence(tx)
            yield tx
        self.update_ledgers()

    def check_lease(self) -> None:
        with self.store.read() as tx:
            self._fence(tx)

    def update_ledgers(self) -> None:
        with suppress(OSError):  # The store has the steps, and the next write tries again.
            ledgers.catch_up(self.store, ledger_folder(self.place))

    def _fence(self, tx: Transaction) -> None:
        if self.address.name == self.seat and need_seat(tx, self.seat).epoch != self.address.epoch:
            raise lease_lost(self.seat)
