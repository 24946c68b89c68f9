"""Declaring an operation. Its MCP tool, `goalroom call`, Python method and reference all come from this."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, ParamSpec, Protocol, TypeVar, cast

import msgspec
from msgspec import Meta, Struct

from goalroom.core.cas import ID_PATTERN
from goalroom.core.seats import Roles
from goalroom.ops.base.results import Result

if TYPE_CHECKING:
    from goalroom.ops.base.call import Call
    from goalroom.ops.base.session import Session

Id = Annotated[str, Meta(pattern=ID_PATTERN)]
Line = Annotated[str, Meta(max_length=4096)]
Lines = Annotated[list[Line], Meta(max_length=512)]
Text = Annotated[str, Meta(max_length=65_536)]
"""A body. It is hashed and passed on live, and never stored."""
Count = Annotated[int, Meta(ge=1, le=10**12)]
UNLISTED = Meta(extra={"unlisted": True})
"""Marks a parameter that is accepted but left out of the tool list."""
TERSE = Meta(extra={"terse": True})
"""Marks a parameter whose choices or fields the tool list does not spell out."""

Kind = Literal["query", "mutation", "procedure"]
P = ParamSpec("P")
Q = TypeVar("Q", bound="Request")
R = TypeVar("R", bound=Result)

declared: dict[str, "Operation[..., Any]"] = {}


class Request(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """An operation's parameters."""

    def fingerprint(self, call: "Call") -> tuple[str, dict[str, Any]]:
        """The tool name and payload whose hash says whether two mutations are the same request."""
        return call.name, msgspec.to_builtins(self)


class HasSession(Protocol):
    @property
    def session(self) -> "Session": ...


class Operation(Generic[P, R]):
    def __init__(
        self, kind: Kind, request: Callable[P, Request], handler: Callable[..., R], roles: Roles, listed: bool
    ) -> None:
        self.kind = kind
        self.request = cast(type[Request], request)
        self.handler = handler
        self.roles = roles
        self.listed = listed
        self.name = handler.__name__
        self.result: type[R] = handler.__annotations__["return"]
        declared[self.name] = self

    @property
    def description(self) -> str:
        return " ".join((self.handler.__doc__ or "").split())

    def __get__(self, instance: HasSession, owner: type) -> Callable[P, R]:
        """In a class that has a session, an operation is a method with the request's signature."""

        def method(**arguments: Any) -> Result:
            on_wire = dict(
                zip(self.request.__struct_fields__, self.request.__struct_encode_fields__, strict=True)
            )
            return instance.session.call(
                self.name, {on_wire.get(name, name): v for name, v in arguments.items()}
            )

        method.__name__, method.__doc__ = self.name, self.handler.__doc__
        vars(method)["__wrapped__"] = self.request  # Where `help` and `inspect` find the parameters.
        return cast(Callable[P, R], method)


class Declaration:
    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def __call__(
        self, request: Callable[P, Q], roles: Roles, *, listed: bool = True
    ) -> Callable[[Callable[["Call", Q], R]], Operation[P, R]]:
        """An operation that is not `listed` is for the CLI and Python, and costs models no tokens."""
        return lambda handler: Operation(self._kind, request, handler, roles, listed)


query = Declaration("query")
"""The handler runs in a read transaction."""
mutation = Declaration("mutation")
"""The handler runs in a write transaction, which stores its result as a receipt: put no body in it."""
procedure = Declaration("procedure")
"""The handler opens its own transactions and may wait."""
