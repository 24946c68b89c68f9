"""Evidence that a log, or the database around it, is not as it was written."""

import msgspec
from msgspec import Struct

from goalroom.core.refusal import LATER, Refusal

BLOCK_FILE = "blocked.json"


class Finding(Struct, frozen=True, omit_defaults=True):
    code: str
    message: str
    seq: int | None = None
    """The event at fault, if one is."""


class Fault(Exception):
    """Not a Refusal, so no handler mistakes it for a bad request. `Store` blocks itself on seeing one."""

    def __init__(self, code: str, message: str, seq: int | None = None) -> None:
        super().__init__(f"{code}: {message}")
        self.finding = Finding(code, message, seq)


class Diagnostic(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Why a store is blocked."""

    finding: Finding
    quarantined_to: str | None = None

    @classmethod
    def read(cls, path: str) -> "Diagnostic | None":
        try:
            with open(path, "rb") as file:
                return cls.decode(file.read())
        except FileNotFoundError:
            return None

    @classmethod
    def decode(cls, data: bytes | str) -> "Diagnostic":
        try:
            return msgspec.json.decode(data, type=cls)
        except ValueError:
            return cls(Finding("read_error", "The record of what was wrong cannot be read."))

    def refusal(self) -> Refusal:
        copy = f" A copy is in {self.quarantined_to}." if self.quarantined_to else ""
        message = f"The store is damaged ({self.finding.code}). {self.finding.message}{copy}"
        step = "Run `goalroom fsck --repair`. Only the user can, so an agent asks them to."
        return Refusal("restore_blocked", message, step, LATER, diagnostic=self)
