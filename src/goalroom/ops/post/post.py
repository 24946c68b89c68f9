"""A session's post: everything that operations and hosts do with live messages."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from goalroom.core.post import messages
from goalroom.core.post.mail import Mail, render
from goalroom.core.post.messages import BLOCKER, LIFETIME_MS, NOTE, Achieved, Address, Message, Rouse, Urgency
from goalroom.core.post.routing import THE_USER, is_above
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, Refusal
from goalroom.core.seats import USER
from goalroom.live.cancel import Cancel
from goalroom.live.transport import Taken
from goalroom.live.wire import Letter
from goalroom.ops.post import guards, links
from goalroom.ops.post.endpoint import Endpoint
from goalroom.ops.post.links import Links
from goalroom.ops.post.recording import Recorder, record
from goalroom.store.tables.goals import GOALS
from goalroom.store.tables.messages import MESSAGES
from goalroom.store.transaction import Transaction

if TYPE_CHECKING:
    from goalroom.ops.base.session import Session

RIDE_CHARS = 8000


class Post:
    def __init__(self, session: "Session") -> None:
        self.on_mail: Callable[[Mail], object] = lambda mail: None
        """Called, on the endpoint's thread, when mail should wake or steer the agent."""
        self.on_force: Callable[[Mail], Achieved] = lambda mail: "queued"
        """Interrupts the agent, and says how far that went."""
        self.endpoint: Endpoint | None = None
        self._session = session
        self._opening = threading.RLock()

    @cached_property
    def links(self) -> Links:
        return Links(self._session.place.state, self._session.store.key)

    def digest(self, text: str) -> str:
        return self.links.digest(text)

    # Opening and closing

    def open_seat(self, seat: str, epoch: int) -> None:
        self._open(seat, Address(seat, epoch))

    def _open(self, seat: str, address: Address, *, inherit: bool = True) -> Endpoint:
        with self._opening:
            recorder = Recorder(self._session.store, self._session.place, seat, address)
            endpoint = Endpoint(self.links, recorder, self)
            earlier, self.endpoint = self.endpoint, endpoint  # Mail can arrive before open() returns.
            try:
                endpoint.open(inherit=inherit)
            except BaseException:
                self.endpoint = earlier
                raise
        if earlier:
            earlier.close()
        return endpoint

    def listen(self) -> Endpoint:
        """The endpoint at which others reach this caller. For a seat, that takes its lease."""
        session = self._session
        session.hold()
        with self._opening:
            if self.endpoint and not _is_passing(self.endpoint.address):
                return self.endpoint
            for number, address in enumerate([] if session.seat else links.addresses(THE_USER)):
                with suppress(Taken):
                    return self._open(USER, address, inherit=number == 0)
        raise Refusal(
            "too_many_listeners", "The user listens in too many places.", "Close one of them.", LATER
        )

    def sending(self) -> Endpoint:
        """The endpoint to send from. A caller with no lease gets one that only answers find."""
        self._session.occupy()
        with self._opening:
            address = Address(f"passing:{os.urandom(8).hex()}")
            return self.endpoint or self._open(self._session.name, address, inherit=False)

    def leave(self) -> None:
        endpoint, self.endpoint = self.endpoint, None
        if endpoint:
            endpoint.close()

    def close(self) -> None:
        self.leave()
        if "links" in vars(self):
            vars(self).pop("links").close()

    # Sending

    def compose(
        self,
        tx: Transaction,
        endpoint: Endpoint,
        receiver: str,
        kind: str,
        text: str,
        *,
        lifetime_ms: int = LIFETIME_MS["async"],
        reason: str | None = None,
        **fields: Any,
    ) -> Letter:
        """A letter that has passed the guards. A `kind` of several words is shown, but stored as `note`."""
        agent = self._session.identify(tx, writing=True).agent
        message = Message(
            id=f"msg_{os.urandom(6).hex()}",
            kind=kind if kind.isidentifier() else NOTE,
            sender=endpoint.seat,
            receiver=receiver,
            task_hash=self.digest(text),
            reason_hash=reason and self.digest(reason),
            session_hash=agent and self.digest(agent),
            sent_at=tx.now,
            expires_at=tx.now + lifetime_ms,
            source=endpoint.address,
            **fields,
        )
        letter = Letter(message, text, reason, kind, deliver_by=tx.now + int(links.ACK_TIMEOUT_S * 800))
        guards.check(tx, letter)
        return letter

    def deliver(self, seat: str, kind: str, text: str, ref: str | None = None, rouse: Rouse = "idle") -> str:
        """Text that an operation routes by its own rules. Refused unless the reader's endpoint accepts it."""
        endpoint = self.sending()
        with self._session.store.read() as tx:
            places = links.addresses(guards.party(tx, seat))
            letter = self.compose(tx, endpoint, seat, kind, text, ref=ref, rouse=rouse)
        endpoint.outbox.send(letter, places)
        return letter.message.id

    def reply(self, msg_id: str, text: str) -> Message:
        return self._reply(self.sending(), msg_id, text)

    def _reply(self, endpoint: Endpoint, msg_id: str, text: str) -> Message:
        endpoint.flush()
        with self._session.store.read() as tx:
            question = messages.check_answerable(tx.get(MESSAGES, msg_id), endpoint.seat, tx.now)
            kind = guards.answer_kind(tx, question)
            letter = self.compose(
                tx, endpoint, question.sender, kind, text, reply_to=msg_id, room=question.room
            )
            home = links.addresses(guards.party(tx, question.sender))
        places = [question.source, *home] if question.is_question else [*home, question.source]
        endpoint.outbox.send(letter, places)
        endpoint.inbox.withdraw(msg_id)
        endpoint.timers.clear(("remind", msg_id))
        endpoint.bound.discard(msg_id)
        return letter.message

    def expecting(self) -> bool:
        """Whether this seat waits for an answer, which is a good reason to stop."""
        with self._session.store.read() as tx:
            return bool(tx.first(MESSAGES, "asked_by = ? AND expires_at > ?", self._session.seat, tx.now))

    # Receiving. Only the session that holds a seat gets its mail.

    def take(
        self, least: Urgency = "normal", rouse: Rouse = "never", max_chars: int | None = None
    ) -> list[Mail]:
        """Mail for the model, if any of it is as rousing as `rouse`. What does not fit stays."""
        endpoint = self.endpoint
        if not (endpoint and endpoint.inbox.waiting(least, rouse)):
            return []
        try:
            with endpoint.recorder.reading():
                pass
        except Refusal:  # The mail is the next holder's.
            return []
        return endpoint.take(least, max_chars)

    def ride(self, text: str, result: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        if not self.waiting():
            return text, result
        if mails := self.take(max_chars=RIDE_CHARS):
            text, result = f"{text}\n{render(mails)}", {**result, "mail": msgspec.to_builtins(mails)}
        if left := self.waiting():
            text, result = (
                f"{text}\n{left} more for you: call await_messages.",
                {**result, "mailWaiting": left},
            )
        return text, result

    def waiting(self) -> int:
        return len(endpoint.inbox.waiting()) if (endpoint := self.endpoint) else 0

    def wait(self, timeout_s: float | None, cancel: Cancel | None = None, rouse: Rouse = "idle") -> bool:
        return bool(self.listen().wait(timeout_s, cancel, rouse))

    # Answers that the model did not send itself

    def bind(self, tx: Transaction, goal_id: str) -> None:
        """Tie the latest request from above, if it is still open, to the goal that it led to."""
        if not (endpoint := self.endpoint):
            return
        for asked in reversed(self._from_turn(tx, endpoint, above_only=True)):
            if asked.goal_id is None:
                stored = record(tx, asked, "accepted")  # Its own commit may still be under way.
                tx.put(MESSAGES, replace(stored, goal_id=goal_id))
                endpoint.bound.add(asked.id)
            return

    def auto_reply(self, text: str, msg_id: str | None = None, failed: bool = False) -> str:
        """End a turn: its last words answer the one message that can be meant. Says what was done."""
        if not (endpoint := self.endpoint):
            return "no_active_inbound"
        try:
            endpoint.flush()
            blocked = self._send_blockers(endpoint)
            with self._session.store.read() as tx:
                meant = {msg_id} if msg_id else self._answerable(tx, endpoint)
            endpoint.turn.clear()
            if len(meant) > 1:
                return "ambiguous_inbound"
            if not meant:
                return "blocker_sent" if blocked else "goal_open" if endpoint.bound else "no_active_inbound"
            if failed or not text.strip():
                return "assistant_error" if failed else "empty_response"
            return "blocker_sent" if self._reply(endpoint, meant.pop(), text).kind == BLOCKER else "sent"
        except Refusal as refusal:
            return refusal.code

    def review_goals(self) -> None:
        """Soon, tell whoever waits on a goal that has stopped short."""
        if (endpoint := self.endpoint) and endpoint.bound:
            endpoint.timers.set("goals", 0, lambda: self._send_blockers(endpoint))

    def _send_blockers(self, endpoint: Endpoint) -> bool:
        sent = False
        for msg_id in endpoint.bound.copy():
            with self._session.store.read() as tx:
                asked = tx.get(MESSAGES, msg_id)
                goal = tx.get(GOALS, asked.goal_id) if asked and asked.goal_id else None
            if asked and not asked.is_open:
                endpoint.bound.discard(msg_id)
            elif goal and messages.GOAL_ENDINGS.get(goal.standing) == BLOCKER:
                with suppress(Refusal):  # The asker is away: the next call or turn tries again.
                    self._reply(endpoint, msg_id, f"Goal {goal.id} is {goal.standing}, and not complete.")
                    sent = True
        return sent

    def _answerable(self, tx: Transaction, endpoint: Endpoint) -> set[str]:
        bound = filter(None, (tx.get(MESSAGES, msg_id) for msg_id in endpoint.bound.copy()))
        found = set()
        for asked in (*self._from_turn(tx, endpoint), *bound):
            with suppress(Refusal):
                if guards.answer_kind(tx, asked) != BLOCKER:
                    found.add(asked.id)
        return found

    def _from_turn(self, tx: Transaction, endpoint: Endpoint, *, above_only: bool = False) -> list[Message]:
        """The open messages of this turn that look for an answer. A child's passing note does not."""
        own = guards.party(tx, endpoint.seat)
        current = (tx.get(MESSAGES, asked.id) or asked for asked in endpoint.turn.copy())
        return [
            asked
            for asked in current
            if (asked.is_open or asked.state == "sent")
            and asked.expires_at > tx.now
            and (is_above(guards.party(tx, asked.sender), own) or (asked.is_question and not above_only))
        ]


def _is_passing(address: Address) -> bool:
    return address.name.startswith("passing:")
