"""Text that is stored in clear."""

from collections.abc import Iterable

from goalroom.core.hashing import trim

MAX_OBJECTIVE = 8192
MAX_TITLE = 2048


def fits(text: str, limit: int) -> bool:
    """Whether the text is not empty and has at most `limit` UTF-16 units."""
    return 0 < len(text.encode("utf-16-le")) <= 2 * limit


def tidy(items: Iterable[str] | None) -> tuple[str, ...]:
    """Trimmed, in order, without blanks or repeats."""
    return tuple(dict.fromkeys(filter(None, map(trim, items or ()))))


def shorten(text: str, limit: int = 80) -> str:
    """One line, for a place where the whole text is a call away."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def some(items: Iterable[str], limit: int = 5) -> str:
    """The first few, and a count of the rest."""
    names = list(items)
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
