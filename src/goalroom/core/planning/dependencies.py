"""Whether a new dependency would leave TODOs waiting for each other for ever."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from goalroom.core.planning.todos import Todo
from goalroom.core.refusal import Refusal

Moment = tuple[Todo, Literal["start", "finish"]]
Relatives = Callable[[Todo], Iterable[Todo]]


class Graph(NamedTuple):
    """A TODO starts after its parent starts and its dependencies finish, and finishes after its children."""

    parent: Relatives
    children: Relatives
    dependencies: Relatives
    dependents: Relatives

    def just_after(self, moment: Moment) -> Iterator[Moment]:
        todo, point = moment
        if point == "start":
            yield from ((child, "start") for child in self.children(todo))
            yield todo, "finish"
        else:
            yield from ((parent, "finish") for parent in self.parent(todo))
            yield from ((dependent, "start") for dependent in self.dependents(todo))

    def just_before(self, moment: Moment) -> Iterator[Moment]:
        todo, point = moment
        if point == "finish":
            yield from ((child, "finish") for child in self.children(todo))
            yield todo, "start"
        else:
            yield from ((parent, "start") for parent in self.parent(todo))
            yield from ((dependency, "finish") for dependency in self.dependencies(todo))


def check_acyclic(todo: Todo, added: list[Todo], graph: Graph) -> None:
    """Refuse if the finish of one of `added` already waits for the start of `todo`.

    The search goes from both ends in step, so joining a new TODO to a long chain is quick either way round.
    """
    added_ids = {on.id for on in added}
    earlier = _walk([(on, "finish") for on in added], graph.just_before)
    has_cycle = False
    for later, point in _walk([(todo, "start")], graph.just_after):
        if point == "finish" and later.id in added_ids:
            raise Refusal(
                "dependency_cycle",
                f"TODO {todo.path} cannot wait for {later.path}, which cannot finish before it starts.",
                "Drop this dependency or the one that runs the other way.",
            )
        if not has_cycle:  # Once it has one, the forward search goes on alone to name the dependency.
            if (moment := next(earlier, None)) is None:
                return
            has_cycle = (moment[0].id, moment[1]) == (todo.id, "start")


def _walk(frontier: list[Moment], neighbours: Callable[[Moment], Iterable[Moment]]) -> Iterator[Moment]:
    seen: set[tuple[str, str]] = set()
    while frontier:
        todo, point = moment = frontier.pop()
        if (todo.id, point) not in seen:
            seen.add((todo.id, point))
            yield moment
            frontier += neighbours(moment)
