"""An endpoint's receiving side: accepting letters, handing them to the model, and recording each step."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from goalroom.core.post import messages, routing
from goalroom.core.post.mail import Mail, mail_of, reminder
from goalroom.core.post.messages import BLOCKER, NOTICE, Achieved, Message, Rouse, Status, Urgency
from goalroom.core.records import replace
from goalroom.core.refusal import Refusal
from goalroom.core.seats import USER
from goalroom.live.cancel import Cancel
from goalroom.live.inbox import Inbox
from goalroom.live.timers import RETRY_S, Timers
from goalroom.live.wire import Answer, Changed, Letter, Recall, Request
from goalroom.ops.post import guards, links
from goalroom.ops.post.links import Links
from goalroom.ops.post.outbox import Outbox
from goalroom.ops.post.recording import Recorder, record
from goalroom.store.tables.messages import MESSAGES
from goalroom.store.transaction import Transaction

HEAD_START_S = 0.001
"""For a reader that was waiting, before the commit competes with it for the interpreter."""
MAX_TURN = 64
SWEEP_BATCH = 200


class Host(Protocol):
    on_mail: Callable[[Mail], object]
    on_force: Callable[[Mail], Achieved]

    def review_goals(self) -> None: ...


class Endpoint:
    def __init__(self, links: Links, recorder: Recorder, host: Host) -> None:
        self.links, self.recorder, self._host = links, recorder, host
        self.seat, self.address = recorder.seat, recorder.address
        self.inbox, self.timers = Inbox(), Timers()
        self.outbox = Outbox(links, recorder, self.inbox, self.timers)
        self.turn: deque[Message] = deque(maxlen=MAX_TURN)
        """What the model has been asked since its turn began."""
        self.bound: set[str] = set()
        """The open messages that wait for a goal."""
        self._unshown: dict[str, Message] = {}
        self._steps: deque[tuple[Message, Status]] = deque()
        self._accepting = threading.Lock()
        self._flushing = threading.Lock()
        self._in_hand: str | None = None

    def open(self, *, inherit: bool) -> None:
        """Listen. An endpoint that inherits takes up what the seat's last holder left open."""
        with self.recorder.reading() as tx:
            unfinished = (
                "open_for = ? AND (state = 'accepted' OR asked_by IS NOT NULL OR goal_id IS NOT NULL)"
            )
            left = tx.find(MESSAGES, unfinished, self.seat, order="last_seq") if inherit else []
            any_mail = tx.first(MESSAGES, "TRUE")
        self._stop = self.links.serve(self.address, self._answer)
        self.bound.update(message.id for message in left if message.goal_id)
        for message in left:
            self.timers.set(("inherit", message.id), 0, partial(self._inherit, message, tx.now))
        if inherit and any_mail:
            self.timers.set("sweep", 0, self._sweep)
            self.timers.set("ledgers", 0, self.recorder.update_ledgers)

    def close(self) -> None:
        self.inbox.close()
        self._stop()
        self.timers.close()
        with self._accepting, suppress(Refusal):
            self.flush()

    def take(self, least: Urgency = "normal", max_chars: int | None = None) -> list[Mail]:
        return self.show(self.inbox.take(least, max_chars))

    def show(self, mails: list[Mail]) -> list[Mail]:
        for mail in mails:
            if message := self._unshown.pop(mail.msg_id, None):
                self._steps.append((message, "shown"))
                if message.expects != "nothing":
                    self.turn.append(message)
        # A letter being accepted right now records these steps with its own before it is acknowledged.
        # That keeps the commit out from between a sender and a receiver that was waiting.
        if not self._accepting.locked():
            self._flush_or_retry()
        return mails

    def flush(self) -> None:
        with self._flushing:
            if not (steps := self._steps.copy()):
                return
            with self.recorder.writing() as tx:
                for message, status in steps:
                    record(tx, message, status)
            for message, status in steps:
                self._steps.popleft()
                if status == "shown" and message.id != self._in_hand:
                    self.timers.set(("changed", message.id), 0, partial(self._tell_sender, message))

    def _flush_or_retry(self) -> None:
        try:
            self.flush()
        except Refusal:
            self.timers.set("flush", RETRY_S, self.flush)

    def _answer(self, request: Request, local: bool) -> Answer:
        match request:
            case Letter():
                return self._receive(request, local)
            case Recall():
                return Answer(letter=self.outbox.recall(request.msg_id))
            case Changed():
                self.outbox.look_at(request.msg_id)
        return Answer()

    def wait(self, timeout_s: float | None, cancel: Cancel | None, rouse: Rouse) -> list[Mail]:
        return self.inbox.wait(lambda: self.inbox.waiting(rouse=rouse), timeout_s, cancel) or []

    def _receive(self, letter: Letter, local: bool) -> Answer:
        message = letter.message
        try:
            with self._accepting:
                self._in_hand = message.id
                mail = self._accept_answer(letter) if message.reply_to else self._accept(letter, local)
        finally:
            self._flush_or_retry()
            self._in_hand = None
        achieved = self._host.on_force(mail) if message.urgency == "force" else None
        if achieved:
            self._steps.append((message, achieved))
            self._flush_or_retry()
        else:
            self._announce(mail)
        if self.bound:
            self._host.review_goals()
        return Answer(shown=message.id not in self._unshown, achieved=achieved)

    def _admit(self, tx: Transaction, letter: Letter) -> Mail:
        message, digest = letter.message, self.links.digest
        if self.inbox.closed:
            raise links.unreachable(self.seat, "offline")
        if tx.now > letter.deliver_by:
            raise links.unreachable(self.seat, "stale")
        claimed = message.receiver, message.state, message.steps, message.task_hash, message.reason_hash
        if claimed != (self.seat, "sent", (), digest(letter.text), letter.reason and digest(letter.reason)):
            raise guards.malformed()
        if self.seat == USER and tx.get(MESSAGES, message.id):
            sender = guards.party(tx, message.sender)  # Another of the user's listeners let it pass.
        elif tx.get(MESSAGES, message.id):
            raise guards.malformed()
        else:
            sender = guards.check(tx, letter)
        if message.kind == NOTICE:
            from goalroom.ops.coordination import notices  # It sends through this package.

            notices.verify(tx, message, letter.text)
        return mail_of(message, sender.role, letter.text, letter.reason, letter.subject)

    def _accept(self, letter: Letter, local: bool) -> Mail:
        message = letter.message
        if message.urgency == "force" and not local:
            raise routing.force_not_local(self.seat)
        with self.recorder.reading() as tx:
            mail = self._admit(tx, letter)
        self.inbox.check_space(mail)
        self._steps.append((message, "accepted"))
        if message.urgency != "force":  # Force is on record before anything acts on it.
            self._queue(message, mail)
            if self.inbox.waiters:
                time.sleep(HEAD_START_S)
        try:
            self.flush()
        except Refusal:
            if self.inbox.withdraw(message.id) or message.urgency == "force":
                with self._flushing, suppress(ValueError):
                    self._steps.remove((message, "accepted"))
                self._unshown.pop(message.id, None)
                raise
        if message.urgency == "force":
            self._queue(message, mail)
        self._plan(message, letter.text, tx.now)
        return mail

    def _accept_answer(self, letter: Letter) -> Mail:
        """The write transaction decides between rival answers, and between an answer and the deadline."""
        answer = letter.message
        with self.recorder.writing() as tx:
            mail = self._admit(tx, letter)
            question = tx.need(MESSAGES, answer.reply_to)
            tx.put(MESSAGES, replace(question, output_hash=answer.task_hash))
            record(tx, answer, "accepted")
            record(tx, question, "blocked" if answer.kind == BLOCKER else "answered")
        self._unshown[answer.id] = answer
        if answer.kind == BLOCKER:
            self.outbox.conclude(question.id, messages.task_blocked(question))
        if answer.kind == BLOCKER or not self.outbox.conclude(question.id, mail):
            self.inbox.put(mail)
        self._plan(answer, None, tx.now)
        return mail

    def _queue(self, message: Message, mail: Mail) -> None:
        self._unshown[message.id] = message
        self.inbox.put(mail)

    def _announce(self, mail: Mail) -> None:
        """Only the first of several notes wakes the agent. The user's may wake one that peers cannot."""
        waking = self.inbox.waiting(rouse="idle")
        if mail in (waking[:1] if mail.urgency == "normal" and mail.authority != "user" else waking):
            self._host.on_mail(mail)

    def _plan(self, message: Message, text: str | None, now: int) -> None:
        self.timers.set("sweep", (message.expires_at - now) / 1000, self._sweep, unless_sooner=True)
        if at := messages.next_reminder_at(message, now):
            self.timers.set(
                ("remind", message.id), (at - now) / 1000, partial(self._remind, message, text, at)
            )

    def _remind(self, message: Message, text: str | None, due: int) -> None:
        self.flush()
        with self.recorder.writing() as tx:
            message = tx.need(MESSAGES, message.id)
            unread = any(mail.msg_id == message.id for mail in self.inbox.waiting())
            if remind := message.state == "shown" and not unread:
                record(tx, message, "reminded")
        if remind:
            self._queue(message, mail := reminder(message, text))
            self._announce(mail)
        if message.is_open:
            self._plan(message, text, max(tx.now, due))

    def _sweep(self) -> None:
        """Expire what is due, and sleep until the next deadline."""
        self.flush()
        with self.recorder.writing() as tx:
            due = tx.find(MESSAGES, "open_for = ? AND expires_at <= ?", self.seat, tx.now, limit=SWEEP_BATCH)
            for message in due:
                record(tx, message, "expired")
            upcoming = tx.first(MESSAGES, "open_for = ?", self.seat, order="expires_at")
        # The sender may have closed a message first, which leaves only its body here.
        for message in [*due, *(each for each in self._unshown.copy().values() if each.expires_at <= tx.now)]:
            self.inbox.withdraw(message.id)
            self._unshown.pop(message.id, None)
        if upcoming:
            self.timers.set("sweep", (upcoming.expires_at - tx.now) / 1000, self._sweep, unless_sooner=True)

    def _inherit(self, message: Message, now: int) -> None:
        if message.expires_at <= now:
            return
        letter = None
        if message.state == "accepted":
            letter = None if message.count("redelivered") else self._recall(message)
            with self.recorder.writing() as tx:
                message = record(tx, message, "redelivered" if letter else "lost")
                role = guards.party(tx, message.sender).role
            if not letter or message.state != "accepted":
                self._tell_sender(message)
                return
            self._queue(message, mail := mail_of(message, role, letter.text, letter.reason, letter.subject))
            self._announce(mail)
        self._plan(message, letter.text if letter else None, now)

    def _recall(self, message: Message) -> Letter | None:
        answer = self._ask_sender(message, Recall(message.id), links.ACK_TIMEOUT_S)
        letter = answer.letter if answer else None
        return letter if letter and self.links.digest(letter.text) == message.task_hash else None

    def _tell_sender(self, message: Message) -> None:
        self._ask_sender(message, Changed(message.id), links.PING_TIMEOUT_S)

    def _ask_sender(self, message: Message, request: Request, timeout_s: float) -> Answer | None:
        with suppress(Refusal):
            return self.links.ask(message.sender, [message.source], request, timeout_s)
        return None
