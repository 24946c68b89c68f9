"""Finding operations. Subjects load one by one, so a CLI call pays only for those ahead of its own."""

import os
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from goalroom.core.refusal import Refusal
from goalroom.ops.base.declare import Operation, declared

_BUSIEST = ("goals", "todos", "resolving", "delegation", "seats", "policy")


def _load_subjects() -> Iterator[None]:
    files = os.listdir(os.path.dirname(os.path.dirname(__file__)))
    subjects = sorted(file.removesuffix(".py") for file in files if file.endswith(".py") and file[0] != "_")
    for subject in dict.fromkeys([*_BUSIEST, *subjects]):
        import_module(f"goalroom.ops.{subject}")
        yield


def operations() -> dict[str, Operation[..., Any]]:
    list(_load_subjects())
    return dict(sorted(declared.items()))


def find(name: str) -> Operation[..., Any]:
    if name in declared or any(name in declared for _ in _load_subjects()):
        return declared[name]
    step = suggest(name, declared) or "`goalroom call --list` names them all."
    raise Refusal("unknown_tool", f"There is no operation called {name[:64]!r}.", step)


def suggest(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    nearest = get_close_matches(word[:64], list(known), n=1)
    return f"Did you mean {nearest[0]}?" if nearest else None
