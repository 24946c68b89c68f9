"""A session's post: everything that operations and hosts do with live messages."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec

from goalroom.core.post import messages
from goalroom.core.post.mail import Mail, escaped, render
from goalroom.core.post.messages import LIFETIME_MS, NOTE, Achieved, Address, Message, Rouse, Urgency
from goalroom.core.post.routing import THE_USER
from goalroom.core.refusal import LATER, Refusal
from goalroom.core.seats import USER
from goalroom.live.cancel import Cancel
from goalroom.live.transport import Taken
from goalroom.live.wire import Letter
from goalroom.ops.post import auto_replies, guards, links
from goalroom.ops.post.endpoint import Endpoint
from goalroom.ops.post.links import Links
from goalroom.ops.post.recording import Recorder
from goalroom.store.tables.messages import MESSAGES, awaits_answer
from goalroom.store.transaction import Transaction

if TYPE_CHECKING:
    from goalroom.ops.base.session import Session

RIDE_CHARS = 8000
_SCRIPTING_HOSTS = ("codex",)
"""Their models call tools from a script and see only what it prints, so mail on a result could be lost."""
_PASSING = "passing:"


class Post:
    def __init__(self, session: "Session") -> None:
        self.on_mail: Callable[[Mail], object] = lambda mail: None
        """Called, on the endpoint's thread, when mail should wake or steer the agent."""
        self.on_force: Callable[[Mail], Achieved] = lambda mail: "queued"
        """Interrupts the agent, and says how far that went."""
        self.follows_by_hook = False
        """Whether a hook brings the waiting mail after each result, which then need not speak of it."""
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
            if self.endpoint and not self.endpoint.address.name.startswith(_PASSING):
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
            if self.endpoint:
                return self.endpoint
            return self._open(self._session.name, Address(_PASSING + os.urandom(8).hex()), inherit=False)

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
        letter = Letter(message, text, reason, kind, deliver_by=links.deliver_by(tx.now))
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
        endpoint.settle(msg_id)
        return letter.message

    def expecting(self) -> bool:
        """Whether this seat waits for an answer, which is a good reason to stop."""
        with self._session.store.read() as tx:
            return awaits_answer(tx, self._session.seat)

    # Receiving. Only the session that holds a seat gets its mail.

    def take(
        self, least: Urgency = "normal", rouse: Rouse = "never", max_chars: int | None = None
    ) -> list[Mail]:
        """Mail for the model, if any of it is as rousing as `rouse`. What does not fit stays."""
        endpoint = self.endpoint
        if not (endpoint and endpoint.inbox.waiting(least, rouse)):
            return []
        try:
            endpoint.recorder.check_lease()
        except Refusal:  # The mail is the next holder's.
            return []
        return endpoint.take(least, max_chars)

    def ride(self, text: str, result: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Both forms of a tool's result, with the waiting mail added."""
        # No hook follows a refusal.
        if not self.waiting() or (self.follows_by_hook and result.get("status") != "error"):
            return text, result
        if self._session.host not in _SCRIPTING_HOSTS and (mails := self.take(max_chars=RIDE_CHARS)):
            riding = msgspec.to_builtins(self.for_result(mails))
            text, result = f"{text}\n{render(mails)}", {**result, "mail": riding}
        if left := self.waiting():
            text += f"\n{left} more for you: call await_messages."
            result = {**result, "mailWaiting": left}
        return text, result

    def for_result(self, mails: list[Mail]) -> list[Mail]:
        """A host shows its model a result's object, and not its text. Any other caller gets exact bodies."""
        return [escaped(mail) for mail in mails] if self._session.host else mails

    def waiting(self) -> int:
        return len(endpoint.inbox.waiting()) if (endpoint := self.endpoint) else 0

    def wait(self, timeout_s: float | None, cancel: Cancel | None = None, rouse: Rouse = "idle") -> bool:
        inbox = self.listen().inbox
        return bool(inbox.wait(lambda: inbox.waiting(rouse=rouse), timeout_s, cancel))

    # Answers that the model did not send itself

    def bind(self, tx: Transaction, goal_id: str) -> None:
        if endpoint := self.endpoint:
            auto_replies.bind(tx, endpoint, goal_id)

    def auto_reply(self, text: str, msg_id: str | None = None, failed: bool = False) -> str:
        """End a turn: its last words answer the one message that can be meant. Says what was done."""
        if not (endpoint := self.endpoint):
            return "no_active_inbound"
        try:
            return auto_replies.end_turn(endpoint, partial(self._reply, endpoint), text, msg_id, failed)
        except Refusal as refusal:
            return refusal.code

    def review_goals(self) -> None:
        """Soon, tell whoever waits on a goal that has stopped short."""
        if (endpoint := self.endpoint) and endpoint.bound:
            reply = partial(self._reply, endpoint)
            endpoint.timers.set("goals", 0, partial(auto_replies.send_blockers, endpoint, reply))
