"""The driver's errors as refusals. Its messages can quote a password, so none is passed on."""

import psycopg
from psycopg import errors

from goalroom.core.network import service_lost, unauthenticated
from goalroom.core.refusal import LATER, Refusal
from goalroom.store.choice import SETTING
from goalroom.store.fault import Fault

# A failed connection has no SQLSTATE, only words.
_CAUSES = {
    "authentication failed": "refused the credentials",
    "pg_hba.conf": "does not admit this user from this machine",
    "too many": "has no connection to spare",
    "connection slots": "has no connection to spare",
    "certificate": "could not be verified over TLS",
    "ssl was required": "could not be verified over TLS",
    "does not exist": "has no such database or user",
    "read-only": "is a standby, or read-only",
    "the database system is": "is starting or stopping",
}


def of_connecting(error: psycopg.Error) -> Refusal:
    said = str(error).lower()
    if "authentication method requirement" in said or "no password supplied" in said:
        return unauthenticated(SETTING)
    return service_lost(
        SETTING, next((_CAUSES[sign] for sign in _CAUSES if sign in said), "cannot be reached")
    )


def of_statement(error: psycopg.Error) -> Refusal | Fault | None:
    """None for a fault of Goalroom's own, such as bad SQL or a broken constraint."""
    match error:
        case errors.DataCorrupted() | errors.IndexCorrupted():
            return Fault("database_corrupt", "PostgreSQL reports a damaged page. Its log says where.")
        case errors.LockNotAvailable():
            return Refusal(
                "store_busy", "Another writer has held the project too long.", "Call again.", LATER
            )
        case errors.ProgramLimitExceeded() | errors.NumericValueOutOfRange():
            return Refusal("invalid_input", "A value is too large for PostgreSQL to index.", "Shorten it.")
        case psycopg.DataError(sqlstate=None):
            return Refusal("invalid_input", "A value has a NUL, which PostgreSQL cannot hold.", "Remove it.")
        case errors.InsufficientPrivilege():
            step = "Grant its user CREATE on the database, and every right on the project's schema."
            return Refusal("store_write_failed", f"The database in {SETTING} denied access.", step, LATER)
        case errors.DiskFull() | errors.OutOfMemory() | errors.ReadOnlySqlTransaction():
            message = f"The database in {SETTING} is out of space or read-only."
            return Refusal("store_write_failed", message, "Repair that, then call again.", LATER)
        case psycopg.OperationalError():
            return service_lost(SETTING, "ended the call early")
    return None


def commit_unknown() -> Refusal:
    message = f"The service in {SETTING} was lost during the commit, so the change may have been applied."
    return Refusal("commit_unknown", message, "When it is back, read the state before calling again.", LATER)


def not_unicode() -> Refusal:
    message = f"The database in {SETTING} cannot hold every character of a plan."
    return Refusal("store_write_failed", message, "Use one that was created with ENCODING 'UTF8'.", LATER)
