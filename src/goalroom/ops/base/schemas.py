"""A request as JSON Schema, as short as a model can still use: every session pays for every byte."""

from typing import Any

from msgspec import inspect

from goalroom.core.cas import Cas
from goalroom.ops.base.arguments import bare

_SCALARS: dict[type, str] = {
    inspect.StrType: "string",
    inspect.IntType: "integer",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
}


def schema_of(shape: type) -> dict[str, Any]:
    return _schema(inspect.type_info(shape))


def _marks(kind: Any) -> dict[str, Any]:
    if isinstance(kind, inspect.UnionType):
        return {name: value for member in kind.types for name, value in _marks(member).items()}
    return (kind.extra or {}) if isinstance(kind, inspect.Metadata) else {}


def _schema(described: Any) -> dict[str, Any]:
    kind, terse = bare(described), _marks(described).get("terse")
    if isinstance(kind, inspect.LiteralType):
        return {"type": "string"} if terse else {"enum": list(kind.values)}
    if isinstance(kind, inspect.CollectionType):
        return {"type": "array", "items": _schema(kind.item_type)}
    if isinstance(kind, inspect.StructType) and not terse and kind.cls is not Cas:
        fields = [field for field in kind.fields if not _marks(field.type).get("unlisted")]
        schema = {
            "type": "object",
            "properties": {field.encode_name: _schema(field.type) for field in fields},
        }
        required = [field.encode_name for field in fields if field.required]
        return {**schema, "required": required} if required else schema
    return {"type": _SCALARS.get(type(kind), "object")}
