"""What it takes for PostgreSQL to read the store's SQL, and its values, as SQLite does."""

import itertools
import re
from functools import lru_cache

import psycopg
from psycopg.adapt import AdaptersMap, Dumper
from psycopg.types.numeric import IntLoader

_TOKENS = re.compile(r"'[^']*'|--[^\n]*|\?|\b(?:TEXT|INTEGER)\b")
_TYPES = {
    "TEXT": 'TEXT COLLATE "C"',  # Tree order and cursors rely on byte order, whatever the database's locale.
    "INTEGER": "BIGINT",
}


@lru_cache(maxsize=1024)
def translate(sql: str) -> str:
    numbers = itertools.count(1)

    def swap(token: re.Match[str]) -> str:
        return f"${next(numbers)}" if token[0] == "?" else _TYPES.get(token[0], token[0])

    return _TOKENS.sub(swap, sql)


class _Integer(Dumper):
    """Sent with no type, so that a flag fits an integer column and one plan serves numbers of any size."""

    def dump(self, obj: int) -> bytes:
        return b"%d" % obj


ADAPTERS = AdaptersMap(psycopg.adapters)
ADAPTERS.register_dumper(int, _Integer)
ADAPTERS.register_dumper(bool, _Integer)
ADAPTERS.register_loader("numeric", IntLoader)  # The type of a sum of integers.
