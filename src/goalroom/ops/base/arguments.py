"""Turn what a caller sent into a request, or into a refusal that says what to change."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from goalroom.core.refusal import Refusal, invalid
from goalroom.ops.base.catalog import suggest

MAX_REQUEST_BYTES = 4 << 20

T = TypeVar("T")


def parse(shape: type[T], arguments: Mapping[str, Any]) -> T:
    try:
        data = msgspec.json.encode(arguments)
    except (TypeError, ValueError, RecursionError):
        raise invalid("arguments", "The arguments are not valid Unicode JSON of a sensible depth.") from None
    if len(data) > MAX_REQUEST_BYTES:
        step = "Send less in one call; put long text in a file and cite it."
        raise invalid("arguments", f"The arguments exceed {MAX_REQUEST_BYTES >> 20} MiB.", step)
    with suppress(msgspec.ValidationError):
        return msgspec.json.decode(data, type=shape, strict=False)

    from msgspec import inspect

    expected = inspect.type_info(shape)
    try:
        return msgspec.convert(_mend(msgspec.json.decode(data), expected), shape, strict=False)
    except msgspec.ValidationError as error:
        raise _explain(str(error), expected) from None


def bare(expected: Any) -> Any:
    """A msgspec type description without its metadata and its `| None`."""
    from msgspec import inspect

    if isinstance(expected, inspect.Metadata):
        return bare(expected.type)
    if isinstance(expected, inspect.UnionType):
        return bare(next(kind for kind in expected.types if not isinstance(kind, inspect.NoneType)))
    return expected


def _members(expected: Any) -> dict[str, Any]:
    return {field.encode_name: field.type for field in getattr(bare(expected), "fields", ())}


def _mend(value: Any, expected: Any) -> Any:
    """Models send lists and objects as JSON strings, and null for what they leave out."""
    members, item = _members(expected), getattr(bare(expected), "item_type", None)
    if isinstance(value, str) and (members or item):
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value)
    if isinstance(value, list) and item:
        return [_mend(each, item) for each in value]
    if isinstance(value, dict) and members:
        return {name: _mend(each, members.get(name)) for name, each in value.items() if each is not None}
    return value


def _explain(error: str, expected: Any) -> Refusal:
    problem, _, where = (
        error.removesuffix("`").rpartition(" - at `$") if " - at `$" in error else (error, "", "")
    )
    for step in re.findall(r"\[\d+\]|\w+", where):
        expected = (
            getattr(bare(expected), "item_type", None) if step[0] == "[" else _members(expected).get(step)
        )
    if named := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", problem, re.DOTALL):
        name = named[2][:64]
        parameter = f"{where}.{name}".removeprefix(".")
        if named[1] == "missing required":
            return invalid(parameter, f"{parameter} is required.", "Add it and call again.")
        known = _members(expected)
        hint = suggest(name, known) or f"The parameters are: {', '.join(known) or 'none'}."
        return invalid(parameter, f"There is no parameter {parameter}.", hint)
    parameter = where.removeprefix(".") or "arguments"
    if choices := getattr(bare(expected), "values", None):
        return invalid(parameter, f"{parameter} must be one of: {', '.join(map(str, choices))}.")
    return invalid(parameter, f"{parameter}: {problem[:200]}.")
