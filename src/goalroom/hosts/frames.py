"""Keeping plan text, diffs and check output in a result from passing for a host's own words."""

import re

import msgspec

from goalroom.hosts.dialect import Json

# Far narrower than what is escaped in mail, because a reviewer must see `List<User>` in a diff as it is.
_TAG = r"<(?=/?(?i:system[-_]reminder)|\|\w+\|>)"
_UNSEEN = "[\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]"


def defused(reply: Json) -> Json:
    text = msgspec.json.encode(reply).decode()
    if text.isascii() and "<" not in text:
        return reply
    text = re.sub(_UNSEEN, lambda found: "\\" + ascii(found[0])[1:-1], re.sub(_TAG, "&lt;", text))
    return msgspec.json.decode(text, type=Json)
