"""Adding an outline to a goal's tree. Items that the tree already has are left as they are."""

from graphlib import TopologicalSorter
from hashlib import sha256

from goalroom.core.plan_text import some
from goalroom.core.planning import outline
from goalroom.core.planning.outline import MAX_NESTING, Item
from goalroom.core.planning.todos import Todo
from goalroom.core.records import replace
from goalroom.core.refusal import Refusal
from goalroom.ops.planning.plan import Plan
from goalroom.store.tables.goals import TODOS

_PER_EVENT = 200

Branch = tuple[Todo | None, list[Item]]
"""New items, and the TODO that they go under."""


class Graft:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.tx, self.settings = plan, plan.tx, plan.call.settings
        self.added = self.groups = self.known = 0
        self.notes: list[str] = []
        self._changes = 0

    def add(self, items: list[Item]) -> None:
        branches = self._new_branches(None, items)
        new = [item for _, branch in branches for item in outline.walk(branch)]
        for parent, fitted in self._fit(branches):
            self._insert(parent, fitted)
        self.added, self.groups = len(new), self._changes - len(new)
        self._link(new)

    def _id_of(self, key: str) -> str:
        """The same at every import, which is how an item is known again."""
        return "todo_" + sha256(f"{self.plan.goal.id} {key}".encode()).hexdigest()[:12]

    def _new_branches(self, parent: Todo | None, items: list[Item]) -> list[Branch]:
        branches: list[Branch] = []
        new = []
        for item in items:
            if known := self.tx.get(TODOS, self._id_of(item.key)):
                self.known += 1
                branches += self._new_branches(known, item.children)
            else:
                branches += self._detach_known(item)
                new.append(item)
        return [(parent, new), *branches] if new else branches

    def _detach_known(self, item: Item) -> list[Branch]:
        """A new item may have been put above old ones, which stay where they are."""
        branches = self._new_branches(None, item.children)
        item.children = branches.pop(0)[1] if branches and branches[0][0] is None else []
        return branches

    def _fit(self, branches: list[Branch]) -> list[Branch]:
        fanout = self.settings.max_fanout
        taken = [parent.children if parent else self.plan.tree.top_level for parent, _ in branches]
        if branches and (fanout < 2 or max(taken) >= fanout):
            wanted = max(2, *(count + len(items) for count, (_, items) in zip(taken, branches, strict=True)))
            message = f"The limit max_fanout is {fanout}, which leaves no room for the new items."
            raise Refusal(
                "fanout_exceeded", message, f"Run `goalroom config max_fanout {wanted}` and import again."
            )
        fitted = [
            (parent, outline.fit(items, fanout - count, fanout))
            for count, (parent, items) in zip(taken, branches, strict=True)
        ]
        depth = max(
            ((parent.depth if parent else 0) + outline.height(items) for parent, items in fitted), default=0
        )
        if depth > self.settings.max_depth:
            message = f"The plan needs {depth} levels, and the limit max_depth is {self.settings.max_depth}."
            step = f"Run `goalroom config max_depth {depth}` and import again."
            raise Refusal("depth_exceeded", message, step if depth <= MAX_NESTING else "Flatten the plan.")
        return fitted

    def _insert(self, parent: Todo | None, items: list[Item]) -> None:
        for item in items:
            todo = self.plan.draft(item.title, parent.id if parent else None)
            todo = replace(todo, **{"id": self._id_of(item.key), **item.terms})
            todo = self.plan.save(None, replace(todo, unverified=todo.status == "done"))
            self._changed()
            self._insert(todo, item.children)

    def _link(self, new: list[Item]) -> None:
        wanted, left_out = {item.key: item for item in new if item.depends_on}, []
        # In this order nothing waits yet for the TODO in hand, so the search for a cycle is short.
        order = TopologicalSorter({key: item.depends_on for key, item in wanted.items()}).static_order()
        for item in (wanted[key] for key in order if key in wanted):
            if not self._depend(item.key, item.depends_on):
                left_out += [
                    f"{item.key} on {key}" for key in item.depends_on if not self._depend(item.key, [key])
                ]
            self._changed()
        if left_out:
            self.notes.append(f"Dependencies that could never be met were left out: {some(left_out)}.")

    def _depend(self, key: str, others: list[str]) -> bool:
        todo = self.tx.need(TODOS, self._id_of(key))
        try:
            self.plan.depend(todo, [*todo.depends_on, *map(self._id_of, others)])
        except Refusal as refusal:
            if refusal.code != "dependency_cycle":
                raise
            return False
        return True

    def _changed(self) -> None:
        """Logs as it goes, so that neither an event nor memory grows with the plan."""
        self._changes += 1
        if self._changes % _PER_EVENT == 0:
            call = self.plan.call
            self.tx.append_event(call.caller.name, call.name)
            call.progress(f"TODOs written: {self._changes:,}")
