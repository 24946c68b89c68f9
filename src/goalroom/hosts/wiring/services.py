"""What `goalroom doctor` asks of the services that a team across machines uses."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress

from goalroom.core.post.messages import Address
from goalroom.hosts.wiring.trust import Problem
from goalroom.live import transport
from goalroom.ops.base.session import Session
from goalroom.ops.post.links import PING_TIMEOUT_S, Links
from goalroom.store import choice
from goalroom.store.sqlite import Sqlite
from goalroom.store.tables.goals import GOALS
from goalroom.store.tables.project import SEATS

CROWDED = 0.8
"""The share of the server's connections beyond which a burst of calls is likely to be refused."""

_HEALTH = """
    SELECT current_setting('fsync'), has_database_privilege(current_database(), 'CREATE'),
        (SELECT sum(numbackends) FROM pg_stat_database), current_setting('max_connections')::int
"""


def _database(session: Session) -> Iterator[Problem]:
    exists = session.store.exists()  # It refuses a bad URL, and a server that cannot be used.

    from goalroom.store.postgres.engine import Postgres

    assert isinstance(session.store.engine, Postgres)
    [(fsync, may_create, used, limit)] = session.store.engine.pool.run(_HEALTH)
    if fsync != "on":
        yield Problem("A power cut could lose acknowledged work.", "Set fsync = on in postgresql.conf.")
    if not (exists or may_create):
        yield Problem("Its user may not create the project's schema.", "Grant it CREATE on the database.")
    if not exists and Sqlite(session.place.state).exists():
        step = f"Run `goalroom export FILE` without {choice.SETTING}, and import FILE with it."
        yield Problem("This clone has a local store, which the database does not have.", step)
    if used > limit * CROWDED:
        yield Problem(f"{used} of {limit} connections are in use.", "Raise max_connections, or add a pooler.")


def _messages(session: Session) -> Iterator[Problem]:
    if not os.environ.get(transport.SETTING):
        yield Problem("Messages reach only the seats in this clone.", f"Set {transport.SETTING}.")
        return
    # With a key of its own, this is a round trip to the server that reaches no seat.
    with closing(Links(session.place.state, os.urandom(32))) as links:
        try:
            with suppress(transport.Absent):
                links.wire.transport.request(Address("doctor"), b"", PING_TIMEOUT_S)
        except transport.Silent:
            step = "Let its user publish and subscribe to goalroom.> and _INBOX.>."
            yield Problem("The server does not report a missing receiver.", step)


def shared_project(session: Session) -> str | None:
    """Which project in the database this clone is in. A fork lands in its origin's unless it is named."""
    if not (name := getattr(session.store.engine, "name", None)):
        return None
    with session.store.read() as tx:
        seats, goals = tx.count(SEATS), tx.count(GOALS)
    step = f"If that is another product's, add project=NAME to {choice.SETTING}."
    return f"This clone is in the shared project {name} (seats: {seats}, goals: {goals}). {step}"


def checks() -> dict[str, Callable[[Session], Iterable[Problem]]]:
    """None on one machine."""
    if os.environ.get(choice.SETTING, "").strip():
        return {"database": _database, "messages": _messages}
    return {"messages": _messages} if os.environ.get(transport.SETTING) else {}
