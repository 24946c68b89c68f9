"""Goal-side hashes. They equal pi-goals' values, which is why text is handled as ECMAScript does."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

import msgspec
import rfc8785

# Unlike str.strip, ECMAScript drops U+FEFF and keeps U+0085 and U+001C to U+001F.
_SPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def trim(text: str) -> str:
    return text.strip(_SPACE)


def text_hash(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def ordered_hash(value: Mapping[str, Any] | Sequence[str]) -> str:
    """Hash compact JSON in the order given."""
    return sha256(msgspec.json.encode(value)).hexdigest()


def canonical_json(value: Any) -> bytes:
    return rfc8785.dumps(value)


def request_hash(tool: str, payload: Mapping[str, Any]) -> str:
    unguarded = {name: value for name, value in payload.items() if name != "cas"}
    return sha256(canonical_json({"payload": unguarded, "tool": tool})).hexdigest()
