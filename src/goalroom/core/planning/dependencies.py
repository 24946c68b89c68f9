"""Whether a new dependency would leave TODOs waiting for each other for ever."""

from collections.abc import Callable, Iterable
from typing import Literal

from goalroom.core.planning.todos import Todo
from goalroom.core.refusal import Refusal

Moment = Literal["start", "finish"]
Relatives = Callable[[Todo], Iterable[Todo]]


def check_acyclic(
    todo: Todo, dependencies: set[str], *, parent: Relatives, children: Relatives, dependents: Relatives
) -> None:
    """Refuse if the finish of one of `dependencies` already waits for the start of `todo`.

    The walk follows those who wait, since nobody waits yet for a TODO that was just added.
    """
    seen: set[tuple[str, Moment]] = set()
    frontier: list[tuple[Todo, Moment]] = [(todo, "start")]
    while frontier:
        held, moment = frontier.pop()
        if (held.id, moment) in seen:
            continue
        seen.add((held.id, moment))
        if moment == "start":
            frontier += [(child, "start") for child in children(held)]
            frontier.append((held, "finish"))
        elif held.id in dependencies:
            raise Refusal(
                "dependency_cycle",
                f"TODO {todo.path} cannot wait for {held.path}, which cannot finish before it starts.",
                "Drop this dependency or the one that runs the other way.",
            )
        else:
            frontier += [(above, "finish") for above in parent(held)]
            frontier += [(dependent, "start") for dependent in dependents(held)]
