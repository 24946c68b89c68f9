"""Finding operations. A CLI call imports only the subject that has its own."""

import os
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from goalroom.core.refusal import Refusal
from goalroom.ops.base.declare import Operation, declared

_FOLDER = os.path.dirname(os.path.dirname(__file__))


def _subjects() -> list[str]:
    return sorted(file[:-3] for file in os.listdir(_FOLDER) if file.endswith(".py") and file[0] != "_")


def _defines(subject: str, name: str) -> bool:
    """Reading a subject takes a hundredth of the time that importing it does."""
    with open(os.path.join(_FOLDER, f"{subject}.py"), encoding="utf-8") as source:
        return f"\ndef {name}(" in source.read()


def operations() -> dict[str, Operation[..., Any]]:
    for subject in _subjects():
        import_module(f"goalroom.ops.{subject}")
    return dict(sorted(declared.items()))


def find(name: str) -> Operation[..., Any]:
    if name not in declared and (subject := next((s for s in _subjects() if _defines(s, name)), None)):
        import_module(f"goalroom.ops.{subject}")
    if name in declared or name in operations():
        return declared[name]
    step = suggest(name, declared) or "`goalroom call --list` names them all."
    raise Refusal("unknown_tool", f"There is no operation called {name[:64]!r}.", step)


def suggest(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    nearest = get_close_matches(word[:64], list(known), n=1)
    return f"Did you mean {nearest[0]}?" if nearest else None
