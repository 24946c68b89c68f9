"""tree-sitter's parse of a shell command, put back into the order in which the shell runs it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

_BASH = Language(tree_sitter_bash.language())
_CHUNK_BYTES = 256
_STAGES = re.compile(r"\|(?:\s*+[^|\n]++\|)++")
_OPERATORS = ("&&", "||", "|", "|&")
_CHAINS = ("list", "pipeline", "redirected_statement")
REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")

# The grammar's C scanner hands any code point to isdigit(), which reads out of bounds past ASCII.
_ASCII_STAND_IN = bytes(range(128)) + b"_" * 128


def longest_pipeline(text: str) -> int:
    """An estimate made before parsing, which needs quadratic memory for a pipeline that ends in an error."""
    return max((run.count("|") for run in _STAGES.findall(text)), default=0)


class Script:
    def __init__(self, text: str, is_out_of_time: Callable[[], bool]) -> None:
        self._source = text.encode(errors="replace")

        def read(at: int, point: Point) -> bytes:
            # Recovering from some syntax errors takes quadratic time; ending the input cuts that short.
            return (
                b"" if is_out_of_time() else self._source[at : at + _CHUNK_BYTES].translate(_ASCII_STAND_IN)
            )

        self.root = Parser(_BASH).parse(read).root_node

    def text(self, node: Node) -> str:
        return self.between(node.start_byte, node.end_byte)

    def between(self, start: int, end: int) -> str:
        return self._source[start:end].decode(errors="replace")

    def is_one_word(self, left: Node, right: Node) -> bool:
        """The grammar sometimes reports one word as two, as it does across a line continuation."""
        return re.fullmatch(rb"(\\\n)*", self._source[left.end_byte : right.start_byte]) is not None


@dataclass
class Step:
    after: str
    """The operator before it, if any."""
    node: Node | None
    redirects: list[Node] = field(default_factory=list)


def steps(statement: Node) -> list[Step]:
    """A chain of `&&`, `||` and `|`, flat.

    The grammar hangs a redirect on the whole chain before it, and the rest of a line inside its heredoc.
    """
    found: list[Step] = []
    operator = ""
    pending = [statement]
    while pending:
        node = pending.pop()
        kind = node.type
        if kind in _CHAINS:
            pending += reversed(node.children)
        elif kind in _OPERATORS:
            operator = kind
        elif kind in REDIRECTS:
            if operator or not found:
                found.append(Step(operator, None))
                operator = ""
            found[-1].redirects.append(node)
            if kind == "heredoc_redirect":
                pending += reversed(_rest_of_line(node))
        elif kind != "comment":
            found.append(Step(operator, node))
            operator = ""
    return found


def _rest_of_line(heredoc: Node) -> list[Node]:
    return [
        child
        for index, child in enumerate(heredoc.children)
        if child.type == "pipeline"
        or heredoc.field_name_for_child(index) in ("redirect", "operator", "right")
    ]
