"""What falls due after a message is accepted: reminders, expiry, and a second delivery after a restart."""

from functools import partial
from typing import TYPE_CHECKING

from goalroom.core.post.mail import mail_of, reminder
from goalroom.core.post.messages import Message, next_reminder_at
from goalroom.live.wire import Letter, Recall
from goalroom.ops.post import guards, links
from goalroom.ops.post.recording import record
from goalroom.store.tables.messages import MESSAGES
from goalroom.store.transaction import Transaction

if TYPE_CHECKING:
    from goalroom.ops.post.endpoint import Endpoint

SWEEP_BATCH = 200


def left_open(tx: Transaction, seat: str) -> list[Message]:
    """The seat's messages that need more than expiry: the unread, the awaited and the goal-bound."""
    where = "open_for = ? AND (state = 'accepted' OR asked_by IS NOT NULL OR goal_id IS NOT NULL)"
    return tx.find(MESSAGES, where, seat, order="last_seq")


class FollowUp:
    """Its work runs on the endpoint's timers."""

    def __init__(self, endpoint: "Endpoint") -> None:
        self._endpoint, self._timers, self._recorder = endpoint, endpoint.timers, endpoint.recorder

    def plan(self, message: Message, text: str | None, now: int) -> None:
        self._sweep_at(message.expires_at, now)
        if at := next_reminder_at(message, now):
            remind = partial(self._remind, message, text, at)
            self._timers.set(("remind", message.id), (at - now) / 1000, remind)

    def stop_reminding(self, msg_id: str) -> None:
        self._timers.clear(("remind", msg_id))

    def take_over(self, left: list[Message], now: int) -> None:
        """Carry on where the seat's last holder stopped."""
        for message in left:
            if message.expires_at > now:
                self._timers.set(("inherit", message.id), 0, partial(self._inherit, message, now))
        self._sweep_at(now, now)  # Like any write, it also makes the ledgers whole.

    def _remind(self, message: Message, text: str | None, due: int) -> None:
        endpoint = self._endpoint
        endpoint.flush()
        with self._recorder.writing() as tx:
            message = tx.need(MESSAGES, message.id)
            unread = any(mail.msg_id == message.id for mail in endpoint.inbox.waiting())
            if remind := message.state == "shown" and not unread:
                record(tx, message, "reminded")
        if remind:
            endpoint.offer(message, reminder(message, text))
        if message.is_open:
            self.plan(message, text, max(tx.now, due))

    def _sweep_at(self, at: int, now: int) -> None:
        self._timers.set("sweep", (at - now) / 1000, self._sweep, unless_sooner=True)

    def _sweep(self) -> None:
        """Expire what is due, and sleep until the next deadline."""
        endpoint, seat = self._endpoint, self._endpoint.seat
        endpoint.flush()
        with self._recorder.writing() as tx:
            due = tx.find(MESSAGES, "open_for = ? AND expires_at <= ?", seat, tx.now, limit=SWEEP_BATCH)
            for message in due:
                record(tx, message, "expired")
            upcoming = tx.first(MESSAGES, "open_for = ?", seat, order="expires_at")
        # The sender may have closed a message first, which leaves only its body here.
        for message in [*due, *(each for each in endpoint.unshown() if each.expires_at <= tx.now)]:
            endpoint.discard(message.id)
        if upcoming:
            self._sweep_at(upcoming.expires_at, tx.now)

    def _inherit(self, message: Message, now: int) -> None:
        if message.state != "accepted":
            self.plan(message, None, now)
            return
        letter = None if message.count("redelivered") else self._recall(message)
        with self._recorder.writing() as tx:
            message = record(tx, message, "redelivered" if letter else "lost")
            role = guards.party(tx, message.sender).role
        if letter and message.state == "accepted":
            self._endpoint.offer(message, mail_of(message, role, letter.text, letter.reason, letter.subject))
            self.plan(message, letter.text, now)
        else:
            self._endpoint.tell_sender(message)

    def _recall(self, message: Message) -> Letter | None:
        endpoint = self._endpoint
        answer = endpoint.ask_sender(message, Recall(message.id), links.ACK_TIMEOUT_S)
        letter = answer.letter if answer else None
        return letter if letter and endpoint.links.digest(letter.text) == message.task_hash else None
