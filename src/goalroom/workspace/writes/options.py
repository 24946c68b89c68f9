"""A command line split the way getopt would, given only which options take a value."""

from collections.abc import Sequence
from typing import NamedTuple


class Arguments(NamedTuple):
    options: dict[str, list[str]]
    operands: list[str]
    dashes: int | None
    """How many operands came before `--`, if it was there."""

    def has(self, names: str) -> bool:
        return any(name in self.options for name in names.split())

    def values(self, names: str) -> list[str]:
        return [value for name in names.split() for value in self.options.get(name, ())]


def split(words: Sequence[str], valued: str = "", attached: str = "", wraps: bool = False) -> Arguments:
    """`valued` options take a value, and `attached` ones only when it is joined on, as in `-i.bak`.

    The options of a program that `wraps` another end at the first operand.
    """
    takes_value, takes_suffix = valued.split(), attached.split()
    options: dict[str, list[str]] = {}
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            return Arguments(options, [*operands, *rest], len(operands))
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            options.setdefault(name, []).append(
                next(rest, "") if name in takes_value and not equals else value
            )
        elif word.startswith("-") and word != "-":
            for end, letter in enumerate(word[1:], 2):
                values = options.setdefault(name := "-" + letter, [])
                if name in takes_value:
                    values.append(word[end:] or next(rest, ""))
                if name in takes_value or name in takes_suffix:
                    break
        else:
            operands.append(word)
            if wraps:
                operands.extend(rest)
    return Arguments(options, operands, None)
