"""Finding operations. A CLI call imports only the module that has its own."""

import os
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from goalroom.core.refusal import Refusal
from goalroom.ops.base.declare import Operation, declared

_FOLDER = os.path.dirname(os.path.dirname(__file__))
_DECLARATION = rb"(?s)\n@(?:query|mutation|procedure)\(.*?\ndef (\w+)"


def _declarations() -> Iterator[tuple[str, str]]:
    """Each operation's name and module. Reading the modules takes a tenth of the time that importing does."""
    for folder, inner, files in os.walk(_FOLDER):
        inner[:] = [name for name in inner if name != "__pycache__"]
        package = f"goalroom.ops{folder.removeprefix(_FOLDER).replace(os.sep, '.')}"
        for file in files:
            if file.endswith(".py"):
                with open(os.path.join(folder, file), "rb", buffering=0) as source:
                    names = re.findall(_DECLARATION, source.read())
                yield from ((name.decode(), f"{package}.{file[:-3]}") for name in names)


def operations() -> dict[str, Operation[..., Any]]:
    modules = dict(sorted(_declarations()))
    for module in modules.values():
        import_module(module)
    return {name: declared[name] for name in modules}


def find(name: str) -> Operation[..., Any]:
    if name not in declared:
        if not (module := next((module for each, module in _declarations() if each == name), None)):
            step = suggest(name, dict(_declarations())) or "`goalroom call --list` names them all."
            raise Refusal("unknown_tool", f"There is no operation called {name[:64]!r}.", step)
        import_module(module)
    return declared[name]


def suggest(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    nearest = get_close_matches(word[:64], list(known), n=1)
    return f"Did you mean {nearest[0]}?" if nearest else None
