"""One stream of what `goalroom watch` shows: the overview, and the user's live mail."""

import queue
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from goalroom.core.post.mail import Mail
from goalroom.core.refusal import Refusal
from goalroom.live.cancel import Cancel
from goalroom.ops.base.session import Session
from goalroom.ops.post.messages import Received, await_messages
from goalroom.ops.views.following import RETRY_S, follow
from goalroom.ops.views.overview import Overview

MAIL_KEPT = 3
"""Besides the questions that are still open."""

_News = Overview | Mail | Refusal | Future[None]


class Sight(NamedTuple):
    overview: Overview
    mail: tuple[Mail, ...] = ()
    trouble: Refusal | None = None

    def with_mail(self, mail: Mail) -> "Sight":
        asked = {wait.ref for wait in self.overview.needs_you}
        older, newer = self.mail[: 1 - MAIL_KEPT], self.mail[1 - MAIL_KEPT :]
        return self._replace(mail=(*(each for each in older if each.msg_id in asked), *newer, mail))


def sights(session: Session, target: Mapping[str, str], sight: Sight) -> Generator[Sight]:
    """Never ends by itself. Closing it stops its threads."""
    news, stop, cancel = queue.SimpleQueue[_News](), threading.Event(), Cancel()

    def follow_store() -> None:
        for change in follow(session, target, stop):
            news.put(change)

    with ThreadPoolExecutor() as threads, cancel.calling(stop.set):
        threads.submit(follow_store).add_done_callback(news.put)
        if session.caller().is_user:  # Beneath an agent, listening would take that agent's mail.
            threads.submit(_listen, session, news.put, stop, cancel).add_done_callback(news.put)
        try:
            while True:
                match news.get():
                    case Overview() as overview:
                        sight = Sight(overview, sight.mail)
                    case Mail() as mail:
                        sight = sight.with_mail(mail)
                    case Refusal() as refusal:
                        if sight.trouble and sight.trouble.code == refusal.code:
                            continue
                        sight = sight._replace(trouble=refusal)
                    case ended:
                        ended.result()
                yield sight
        finally:
            cancel.set()


def _listen(session: Session, put: Callable[[_News], None], stop: threading.Event, cancel: Cancel) -> None:
    while not stop.is_set():
        try:
            if not session.store.exists():  # Looking at a project must not leave a store behind.
                stop.wait(RETRY_S)
                continue
            pending = session.prepare(await_messages.name, {})
            with cancel.calling(pending.call.cancel.set):
                received = pending.finish()
            assert isinstance(received, Received)
            for mail in received.messages:
                put(mail)
        except Refusal as refusal:
            put(refusal)
            stop.wait(RETRY_S)
