"""Which engine keeps a project. One that has been shared never falls back to a local store."""

import os
from typing import NoReturn

from goalroom.core.network import needs_extra
from goalroom.core.refusal import LATER, Refusal
from goalroom.store.engine import Engine
from goalroom.store.sqlite import Sqlite

SETTING = "GOALROOM_DATABASE_URL"
SHARED_MARK = "shared-project"
"""A file in the state directory. It names the project in PostgreSQL that this clone has used."""


class Unusable:
    """Refuses each use, and not the start, so that a server can tell its agent what is wrong."""

    def __init__(self, refusal: Refusal) -> None:
        self._refusal = refusal

    def _refuse(self, seat: str = "") -> NoReturn:
        raise self._refusal.with_traceback(None)

    exists = connect = hold = is_held = holders = _refuse

    def close(self) -> None:
        pass


def choose(state: str) -> Engine:
    if url := os.environ.get(SETTING, "").strip():
        try:
            from goalroom.store.postgres.engine import Postgres

            return Postgres(url, state)
        except ImportError:
            return Unusable(needs_extra(SETTING))
        except Refusal as refusal:
            return Unusable(refusal)
    if os.path.exists(mark := os.path.join(state, SHARED_MARK)):
        message = f"This project is kept in PostgreSQL, and {SETTING} is not set."
        step = (
            "Ask the user to set it and start again. To go back to a local store, they export the project, "
            f"delete {mark}, and import it: any local store there now is from before the move."
        )
        return Unusable(Refusal("database_not_set", message, step, LATER))
    return Sqlite(state)
