"""The edits of `jsonc`, for TOML.

A whole table is added or cut as text, because tomlkit can put a new table above keys that it then captures,
and deletes a table together with the comments on the next one. Every edit is read back and compared.
"""

import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from goalroom.hosts.wiring.jsonc import Keys

_SETTINGS_OF_TABLE = r"(?:(?:[ \t]*(?:#.*)?\r?\n)*+[ \t]*[^\[#\s].*\n?)*"


class TomlDocument:
    """Raises ValueError, with the line and column, for text that is not TOML."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        tomllib.loads(text)

    @property
    def data(self) -> dict[str, Any]:
        return tomllib.loads(self.text)

    def put(self, keys: Keys, value: Any) -> None:
        table = tomlkit.dumps(reduce(lambda inner, key: {key: inner}, reversed(keys), value))
        gap = "" if not self.text else "\n" if self.text.endswith("\n") else "\n\n"
        appended = self.text + (gap + table).replace("\n", self._newline)
        self._edit(keys, appended, lambda parent: parent.__setitem__(keys[-1], value))

    def remove(self, keys: Keys) -> None:
        name = re.escape(".".join(map(str, keys)))
        table = rf"(?m)^(?:\r?\n)?[ \t]*\[{name}(?:\..+)?\].*\n?{_SETTINGS_OF_TABLE}"
        self._edit(keys, re.sub(table, "", self.text), lambda parent: parent.pop(keys[-1]))

    def _edit(self, keys: Keys, as_text: str, change: Callable[[Any], object]) -> None:
        def changed(root: Any) -> Any:
            change(reduce(getitem, keys[:-1], root))
            return root

        wanted = _without_empty_tables(changed(self.data))
        for attempt in (lambda: as_text, lambda: changed(tomlkit.parse(self.text)).as_string()):
            with suppress(ValueError, TOMLKitError):
                if _without_empty_tables(tomllib.loads(text := attempt())) == wanted:
                    self.text = text
                    return
        raise ValueError(f"`{keys[0]}` is laid out in a way that cannot be edited safely")


def _without_empty_tables(data: dict[str, Any]) -> dict[str, Any]:
    """A table that only its sub-tables implied goes with the last of them."""
    return {key: value for key, value in data.items() if value != {}}
