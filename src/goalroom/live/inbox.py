"""The mail that waits for one seat. It exists only in this process's memory."""

import threading
from collections.abc import Callable
from typing import TypeVar

from goalroom.core.post.mail import Mail, check_space, pick
from goalroom.core.post.messages import ROUSE, URGENCY, Rouse, Urgency
from goalroom.live.cancel import Cancel

T = TypeVar("T")


class Inbox:
    def __init__(self) -> None:
        self._mail: list[Mail] = []
        self._changed = threading.Condition()
        self.closed = False
        self.waiters = 0

    def check_space(self, mail: Mail) -> None:
        check_space(self.waiting(), mail)

    def put(self, mail: Mail) -> None:
        with self._changed:
            self._mail.append(mail)
            self._changed.notify_all()

    def waiting(self, least: Urgency = "normal", rouse: Rouse = "never") -> list[Mail]:
        """The mail that is at least this urgent and this rousing."""
        with self._changed:
            return [
                mail
                for mail in self._mail
                if URGENCY[mail.urgency] >= URGENCY[least] and ROUSE[mail.rouse] >= ROUSE[rouse]
            ]

    def take(
        self, least: Urgency = "normal", max_chars: int | None = None, *, at_least_one: bool = False
    ) -> list[Mail]:
        with self._changed:
            waiting = self.waiting(least)
            taken = pick(waiting, max_chars) or pick(waiting, None)[: int(at_least_one)]
            for mail in taken:
                self._mail.remove(mail)
            return taken

    def withdraw(self, msg_id: str) -> bool:
        """Whether there was still anything of this message to take back."""
        with self._changed:
            before, self._mail = self._mail, [mail for mail in self._mail if mail.msg_id != msg_id]
            return len(self._mail) < len(before)

    def wait(self, ready: Callable[[], T], timeout_s: float | None, cancel: Cancel | None = None) -> T | None:
        """What `ready` returns, once that is true. It is asked again only when something has changed."""
        cancel = cancel or Cancel()
        found: T | None = None

        def ended() -> bool:
            nonlocal found
            return cancel.is_set() or self.closed or bool(found := ready())

        with cancel.calling(self.wake), self._changed:
            self.waiters += 1
            try:
                self._changed.wait_for(ended, timeout_s)
            finally:
                self.waiters -= 1
        return found

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def close(self) -> None:
        self.closed = True
        self.wake()
