"""Reading a TODO, and listing a goal's."""

from typing import Annotated

import msgspec
from msgspec import field

from goalroom.core.plan_text import shorten
from goalroom.core.planning import todos
from goalroom.core.planning.todos import Owner, Priority, Todo, TodoStatus
from goalroom.core.records import replace
from goalroom.core.refusal import invalid
from goalroom.core.seats import ANYONE
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import TERSE, UNLISTED, query
from goalroom.ops.base.results import Result, page_of
from goalroom.ops.base.targets import Name, OfTodo, TodoRef
from goalroom.ops.planning.summary import Summary
from goalroom.store.tables.goals import TODOS

_ROWS_READ = 32


class TodoRow(TodoRef):
    title: str
    status: TodoStatus
    owner: Owner
    priority: Priority
    required: bool
    assignee: str | None = None
    reason: str | None = None
    waiting: bool = False
    asks_user: bool = False
    unverified: bool = False
    depends_on: tuple[str, ...] = field(default=(), name="depends_on")
    acceptance_criteria: tuple[str, ...] = field(default=(), name="acceptance_criteria")
    validation_commands: tuple[str, ...] = field(default=(), name="validation_commands")
    evidence_refs: tuple[str, ...] = field(default=(), name="evidence_refs")
    paths: tuple[str, ...] = ()
    attempt_id: str | None = None

    @classmethod
    def brief(cls, todo: Todo) -> "TodoRow":
        return cls(
            todo.id,
            todo.path,
            shorten(todo.title, 200),
            todo.status,
            todo.owner,
            todo.priority,
            todo.required,
            assignee=todo.holder,
            reason=todo.reason.code if todo.reason else None,
            waiting=todo.is_open and todo.waiting > 0,
            asks_user=todo.asks_user,
            unverified=todo.unverified,
        )

    @classmethod
    def whole(cls, todo: Todo) -> "TodoRow":
        return replace(
            cls.brief(todo),
            title=todo.title,
            depends_on=todo.depends_on,
            acceptance_criteria=todo.acceptance_criteria,
            validation_commands=todo.validation_commands,
            evidence_refs=todo.evidence_refs,
            paths=todo.paths,
            attempt_id=todo.attempt_id,
        )


class TodoList(Result):
    goal_id: str | None = None
    todos_revision: int | None = None
    total: int | None = None
    summary: Summary | None = None
    todos: list[TodoRow] | None = None
    cursor: str | None = None

    def line(self) -> str:
        if self.todos is None:
            return "No goal is open."
        if len(self.todos) == 1:
            return msgspec.json.encode(self.todos[0]).decode()
        lines = [f"{row.todo_path} [{row.status}] {row.title}" for row in self.todos] or ["(no todos)"]
        return "\n".join([*lines, f"more: cursor={self.cursor}"] if self.cursor else lines)


class GetTodos(OfTodo, frozen=True):
    status: Annotated[TodoStatus, TERSE] | None = None
    cursor: Name | None = None
    or_latest: Annotated[bool, UNLISTED] = False
    """With no open goal, show the latest complete one."""


@query(GetTodos, ANYONE)
def get_goal_todos(call: Call, request: GetTodos) -> TodoList:
    """A page of TODOs, or one in full."""
    goal = (targets.latest_goal if request.or_latest else targets.find_goal)(call, request)
    if goal is None:
        return TodoList(status="no_goal")
    tree = targets.tree_of(call, goal)
    listing = TodoList(goal.id, tree.revision, tree.total, Summary.of(tree))
    if targets.names_todo(request):
        listing.todos = [TodoRow.whole(targets.need_todo(call, goal, request))]
        return listing
    if request.cursor and not request.cursor.replace(".", "").isdecimal():
        raise invalid("cursor", "The cursor is not one that a page gave.", "Leave it out to start again.")
    after = todos.position_of(request.cursor) if request.cursor else ""
    where, status = (" AND status = ?", [request.status]) if request.status else ("", [])
    found = call.tx.find(
        TODOS,
        f"goal_id = ? AND position > ?{where}",
        goal.id,
        after,
        *status,
        order="position",
        limit=_ROWS_READ,
    )
    rows = [TodoRow.brief(todo) for todo in found]
    listing.todos = rows[: min(page_of(rows), _ROWS_READ - 1)]
    listing.cursor = listing.todos[-1].todo_path if len(listing.todos) < len(rows) else None
    return listing
