"""Showing text that someone else wrote."""

import re

# Controls, and the marks that reorder text, could forge or hide part of a view.
UNSAFE = "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def plain(text: object) -> str:
    """Someone else's text, made safe to show on one line."""
    text = str(text)
    return text if text.isprintable() else re.sub(UNSAFE, lambda found: ascii(found[0])[1:-1], text)
