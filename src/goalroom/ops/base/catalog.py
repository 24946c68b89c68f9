"""Finding operations. A CLI call imports only the module that has its own."""

import os
import re
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

from goalroom.core.refusal import Refusal
from goalroom.ops.base.declare import Operation, declared

_FOLDER = os.path.dirname(os.path.dirname(__file__))
_DECLARATION = rb"(?s)\n@(?:query|mutation|procedure)\(.*?\ndef (\w+)"


@cache
def _modules() -> dict[str, str]:
    """The module of each operation. Reading them all takes a tenth of the time that importing does."""
    found: dict[str, str] = {}
    for folder, inner, files in os.walk(_FOLDER):
        inner[:] = [name for name in inner if name != "__pycache__"]
        package = f"goalroom.ops{folder.removeprefix(_FOLDER).replace(os.sep, '.')}"
        for file in files:
            if file.endswith(".py"):
                with open(os.path.join(folder, file), "rb") as source:
                    names = re.findall(_DECLARATION, source.read())
                found |= {name.decode(): f"{package}.{file[:-3]}" for name in names}
    return found


def operations() -> dict[str, Operation[..., Any]]:
    return {name: find(name) for name in sorted(_modules())}


def find(name: str) -> Operation[..., Any]:
    if name not in declared and name in _modules():
        import_module(_modules()[name])
    if name in declared:
        return declared[name]
    step = suggest(name, _modules()) or "`goalroom call --list` names them all."
    raise Refusal("unknown_tool", f"There is no operation called {name[:64]!r}.", step)


def suggest(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    nearest = get_close_matches(word[:64], list(known), n=1)
    return f"Did you mean {nearest[0]}?" if nearest else None
