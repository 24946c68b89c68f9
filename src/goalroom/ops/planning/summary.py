"""The parts that results about a plan share."""

from goalroom.core.planning.todos import CLOSED, Tree
from goalroom.ops.base.results import Part
from goalroom.ops.base.targets import TodoRef


class Summary(Part):
    total: int
    done: int
    skipped: int
    open: int
    blocked: int
    progress: float

    @classmethod
    def of(cls, tree: Tree) -> "Summary":
        done, skipped, closed = tree.count("done"), tree.count("skipped"), tree.count(*CLOSED)
        progress = closed / tree.total if tree.total else 0.0
        return cls(tree.total, done, skipped, tree.total - closed, tree.count("blocked"), progress)


class Titled(TodoRef):
    title: str
