"""Showing text that someone else wrote."""

import re

_REORDERING = "\u202a-\u202e\u2066-\u2069"
# Controls, and the marks that reorder text, could forge or hide part of a view.
UNSAFE = f"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029{_REORDERING}\ud800-\udfff]"
UNSEEN = f"{_REORDERING}\U000e0000-\U000e007f"
"""Ranges of characters with which a model would read other text than a person sees."""


def spelt_out(character: re.Match[str]) -> str:
    return ascii(character[0])[1:-1]


def plain(text: object) -> str:
    """Someone else's text, made safe to show on one line."""
    text = str(text)
    return text if text.isprintable() else re.sub(UNSAFE, spelt_out, text)
