"""An endpoint's sending side. It keeps each body until that is shown, and each question until it ends."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from goalroom.core.post import routing
from goalroom.core.post.mail import Mail, remark
from goalroom.core.post.messages import DIRECT, Address, Message, unanswered
from goalroom.core.refusal import Refusal
from goalroom.core.seats import USER
from goalroom.live.inbox import Inbox
from goalroom.live.timers import Timers
from goalroom.live.wire import Answer, Letter
from goalroom.ops.post import links
from goalroom.ops.post.links import Links
from goalroom.ops.post.recording import Recorder, record
from goalroom.store.tables.messages import MESSAGES


class Wait:
    outcome: Mail | Refusal | None = None


class Outbox:
    def __init__(self, links: Links, recorder: Recorder, inbox: Inbox, timers: Timers) -> None:
        self._links, self._recorder, self._inbox, self._timers = links, recorder, inbox, timers
        self._bodies: dict[str, Letter] = {}
        self._watched: dict[str, Message] = {}
        self._waits: dict[str, Wait] = {}
        self._lock = threading.Lock()

    def send(self, letter: Letter, places: list[Address]) -> Answer:
        message = letter.message
        self._bodies[message.id], self._watched[message.id] = letter, message
        try:
            answer = self._transmit(letter, places)
        except Refusal:
            self._forget(message.id)
            raise
        if answer.shown:
            self._drop_body(message)
        if message.id in self._watched:
            lifetime_s = (message.expires_at - message.sent_at) / 1000
            self._timers.set(("sent", message.id), lifetime_s, lambda: self._expire(message))
        if self._links.network:  # The receiver wrote its own clone's ledgers.
            self._recorder.update_ledgers()
        return answer

    def _transmit(self, letter: Letter, places: list[Address]) -> Answer:
        message = letter.message
        force, everywhere = message.urgency == "force", message.receiver == USER and not message.reply_to
        try:
            return self._links.ask(
                message.receiver, places, letter, links.ACK_TIMEOUT_S, local=force, everywhere=everywhere
            )
        except Refusal as refusal:
            if refusal.code in ("peer_stale", "service_unavailable") and (stored := self._stored(message.id)):
                # Only the receiver writes that record, so it was the acknowledgement that got lost.
                return Answer(shown=stored.state != "accepted")
            if refusal.code == "peer_offline" and self._is_held(message.receiver):
                explain = routing.force_not_local if force and self._links.network else links.out_of_reach
                raise explain(message.receiver) from None
            raise

    def recall(self, msg_id: str) -> Letter | None:
        return self._bodies.get(msg_id)

    @contextmanager
    def waiting_for(self, msg_id: str) -> Iterator[Wait]:
        """Until the block ends, this message's answer goes to the wait and not to the inbox."""
        self._waits[msg_id] = wait = Wait()
        try:
            yield wait
        finally:
            with self._lock:
                del self._waits[msg_id]

    def conclude(self, msg_id: str, outcome: Mail | Refusal) -> bool:
        """Whether somebody was waiting for it."""
        self._forget(msg_id)
        with self._lock:
            if wait := self._waits.get(msg_id):
                wait.outcome = outcome
        self._inbox.wake()
        return wait is not None

    def look_at(self, msg_id: str) -> None:
        if message := self._stored(msg_id):
            self._follow(message)

    def _stored(self, msg_id: str) -> Message | None:
        with self._recorder.reading() as tx:
            return tx.get(MESSAGES, msg_id)

    def _expire(self, message: Message) -> None:
        gone = message.receiver != USER and not self._is_held(message.receiver)
        with self._recorder.writing() as tx:
            if gone:
                record(tx, message, "lost")
            message = record(tx, message, "expired")
        self._follow(message)

    def _is_held(self, seat: str) -> bool:
        return self._recorder.store.engine.is_held(seat)

    def _follow(self, message: Message) -> None:
        if message.state in ("expired", "lost"):
            if self._watched.pop(message.id, None) is None:
                return
            failure = unanswered(message)
            if not self.conclude(message.id, failure) and message.rouse != "never":
                text = f"{failure.message} {failure.next}"
                self._inbox.put(remark(message, failure.code, text, rouses=message.kind == DIRECT))
        elif message.state != "accepted":
            self._drop_body(message)

    def _drop_body(self, message: Message) -> None:
        self._bodies.pop(message.id, None)
        if not message.is_question:
            self._forget(message.id)

    def _forget(self, msg_id: str) -> None:
        self._bodies.pop(msg_id, None)
        self._watched.pop(msg_id, None)
        self._timers.clear(("sent", msg_id))
