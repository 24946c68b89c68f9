"""What an operation returns."""

from typing import Any

import msgspec
from msgspec import Struct, field

PAGE_BYTES = 3500
"""Rows stop here, so that a page with its heading stays under 4 KB."""


class Part(Struct, rename="camel", omit_defaults=True):
    """A piece of a result."""


class CasEcho(Struct):
    status: str
    mutation_id: str
    request_hash: str
    body_stored: bool = field(default=False, name="bodyStored")


class Result(Part, kw_only=True):
    status: str = ""
    """Left empty by a handler, it becomes `ok`, `applied` or `replayed`."""
    cas: CasEcho | None = None
    undelivered: list[str] | None = None
    """Readers who were absent, and so never got this call's text."""

    def as_object(self) -> dict[str, Any]:
        result: dict[str, Any] = msgspec.to_builtins(self)
        return result

    def line(self) -> str:
        """A short account for a reader who does not get the object."""
        shared = Result.__struct_fields__ if self.cas else ("undelivered",)
        return msgspec.json.encode({k: v for k, v in self.as_object().items() if k not in shared}).decode()

    def text(self) -> str:
        text = ("replayed: " if self.status == "replayed" else "") + self.line()
        if self.undelivered:
            text += (
                f"\nNot there to read your text: {', '.join(self.undelivered)}. Cite a file, or add a TODO."
            )
        return text


def page_of(rows: list[Any], budget: int = PAGE_BYTES) -> int:
    """How many of the rows fit a page. The first always does."""
    for count, row in enumerate(rows):
        budget -= len(msgspec.json.encode(row)) + 1
        if budget < 0:
            return max(count, 1)
    return len(rows)
