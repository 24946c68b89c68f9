"""Keeping plan text, diffs and check output in a result from passing for a host's own words."""

import re

import msgspec

from goalroom.core.printable import UNSEEN, spelt_out
from goalroom.hosts.dialect import Json

# Far narrower than what is escaped in mail, because a reviewer must see `List<User>` in a diff as it is.
_TAG = r"<(?=/?(?i:system[-_]reminder)|\|\w+\|>)"


def defused(reply: Json) -> Json:
    text = msgspec.json.encode(reply).decode()
    if text.isascii() and "<" not in text:
        return reply
    text = re.sub(f"[{UNSEEN}]", lambda found: "\\" + spelt_out(found), re.sub(_TAG, "&lt;", text))
    return msgspec.json.decode(text, type=Json)
