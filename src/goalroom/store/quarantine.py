"""Blocking a damaged store, and keeping a copy of it. Nothing here moves or deletes the store's files."""

import os
import subprocess
import tempfile
import time
from contextlib import closing, suppress

import msgspec

from goalroom.core.refusal import Refusal
from goalroom.store import locks, rows
from goalroom.store.engine import Connection, Engine
from goalroom.store.fault import BLOCK_FILE, Diagnostic, Fault, Finding
from goalroom.store.migrate import migrate, write_meta
from goalroom.store.sqlite import FILE_NAME, Database, Sqlite, write_failed


def block(state: str, engine: Engine, finding: Finding) -> Diagnostic:
    """The first finding stands until repair. With no room to record it, the caller is still refused."""
    marker, diagnostic = os.path.join(state, BLOCK_FILE), Diagnostic(finding)
    with suppress(OSError, Refusal, Fault), closing(os.fdopen(locks.open_locked(f"{marker}.lock"))):
        if earlier := Diagnostic.read(marker):
            return earlier
        _write(marker, diagnostic)  # Before the copy, so that writers stop changing what is copied.
        if isinstance(engine, Sqlite) and not engine.files():
            return diagnostic
        folder = new_folder(state)
        if isinstance(engine, Sqlite):
            _copy_files(engine.files(), folder)
        else:
            with closing(engine.connect()) as connection:
                write_meta(connection, "blocked", msgspec.json.encode(diagnostic).decode())
                with connection.transaction(write=False):
                    copy_rows(connection, folder)
        diagnostic = Diagnostic(finding, folder)
        _write(os.path.join(folder, "diagnostic.json"), diagnostic)
        _write(marker, diagnostic)
    return diagnostic


def new_folder(state: str) -> str:
    try:
        locks.make_private_folder(parent := os.path.join(state, "quarantine"))
        return tempfile.mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()), dir=parent)
    except OSError as error:
        raise write_failed(state, error) from None


def copy_rows(connection: Connection, folder: str) -> None:
    with closing(Database.draft(os.path.join(folder, FILE_NAME))) as copy:
        migrate(copy)
        with copy.transaction(write=True):
            rows.copy(connection, copy)


def _copy_files(paths: list[str], folder: str) -> None:
    # In another process: closing a file here would drop every lock that SQLite holds on it.
    if subprocess.run(["cp", "-p", *paths, folder], capture_output=True).returncode:
        raise OSError("the copy failed")


def _write(path: str, diagnostic: Diagnostic) -> None:
    with open(locks.open_private(draft := f"{path}.new"), "wb") as file:
        file.truncate()
        file.write(msgspec.json.encode(diagnostic) + b"\n")
    os.replace(draft, path)
