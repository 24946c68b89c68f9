"""What the documentation promises, in plain data. It imports nothing from Goalroom.

Each `may_` method says whether a call must succeed; if not, it must be refused.
"""

from dataclasses import dataclass, field

PLANNERS = ("lead", "user")
WORKERS = ("ann", "bob", "sub1", "sub2")
REVIEWERS = ("user", "lead", "peer", "oracle", "sub1", "sub2")
LISTENERS = ("lead", "ann", "bob", "oracle", "peer")
CHILDREN = ("ann", "bob", "oracle")
BOARD_SIZE = 3
FANOUT = 8
UNSTARTED = ("planned", "ready")
CLOSED = ("done", "skipped")


@dataclass
class Attempt:
    id: str
    todo: "Todo"
    seat: str
    live: bool = True
    claim: str = "0" * 64
    content: str | None = None
    passed: bool | None = None
    """None until it has a verdict."""


@dataclass
class Todo:
    path: str
    for_workers: bool
    required: bool
    checked: bool
    policy: str
    after: "Todo | None"
    status: str = "planned"
    holder: str | None = None
    attempt: Attempt | None = None
    authors: set = field(default_factory=set)
    sealed: bool = False
    asks_user: bool = False
    vetoed: str | None = None
    """The content that the user failed."""

    @property
    def waits(self):
        return self.after is not None and self.after.status not in CLOSED

    def is_open_to(self, seat):
        return seat == "user" or not self.asks_user


@dataclass
class Goal:
    status: str = "active"
    todos: list = field(default_factory=list)
    attempts: list = field(default_factory=list)
    authors: set = field(default_factory=set)
    proposal: str = "0" * 64
    proposed: str | None = None
    """The content that was proposed, until the plan changes."""
    decision: str = "0" * 64
    reviewer: str | None = None
    approved: bool = False
    vetoed: str | None = None


@dataclass
class Message:
    id: str
    sender: str
    receiver: str
    shown: bool = False
    answers: int = 0
    replies_read: int = 0


@dataclass
class Model:
    world: object
    goal: Goal | None = None
    board: dict = field(default_factory=dict)
    messages: dict = field(default_factory=dict)

    def passes(self, todo):
        return not (todo.checked and self.world.broken)

    def stands(self, seat, attempt):
        return attempt.content == self.world.content and (
            seat == "user" or attempt.content != attempt.todo.vetoed
        )

    def may_start(self, seat, todo):
        if self.goal.status not in ("active", "ready_for_oracle") or seat not in ("lead", *WORKERS):
            return False
        is_free = not (todo.waits or todo.asks_user)
        if todo.holder == seat and todo.status != "claim_returned":
            return todo.status == "in_progress" or todo.attempt.live or is_free
        return todo.status in UNSTARTED and is_free and (seat == "lead" or todo.for_workers)

    def may_link(self, seat, todo):
        is_movable = todo.status in (*UNSTARTED, "in_progress", "delegated")
        return seat in PLANNERS and is_movable and not todo.waits and todo.is_open_to(seat)

    def may_return(self, seat, attempt):
        """The claim's text is always the same, which it may not be for new files that an oracle awaits."""
        is_with_oracle = attempt.todo.policy == "oracle_required" and attempt.passed is None
        is_swap = is_with_oracle and attempt.content not in (None, self.world.content)
        return seat == attempt.seat and attempt.live and not is_swap

    def may_validate(self, seat, attempt, passing):
        todo = attempt.todo
        is_due = (
            attempt.live and attempt.content and todo.policy == "oracle_required" and todo.is_open_to(seat)
        )
        is_independent = seat == "user" or (seat in REVIEWERS and seat not in {"lead", *todo.authors})
        return is_due and is_independent and (not passing or self.stands(seat, attempt))

    def may_reject(self, seat, attempt):
        return seat in PLANNERS and attempt.live and attempt.content

    def may_accept(self, seat, attempt):
        todo = attempt.todo
        is_sound = self.stands(seat, attempt) and self.passes(todo)
        is_reviewed = attempt.passed or todo.policy == "parent_review"
        return (
            self.may_reject(seat, attempt)
            and is_sound
            and is_reviewed
            and not todo.waits
            and todo.is_open_to(seat)
        )

    def may_try_to_complete(self, seat, todo):
        is_due = todo.status in (*UNSTARTED, "in_progress", "needs_user") and not todo.waits
        return is_due and (
            seat == "user" or (seat == "lead" and not todo.asks_user and todo.policy == "parent_review")
        )

    def may_block(self, seat, todo):
        return seat in PLANNERS and todo.status in (*UNSTARTED, "in_progress", "delegated", "needs_user")

    def may_skip(self, seat, todo):
        is_due = todo.status in (*UNSTARTED, "in_progress", "needs_user", "blocked")
        return is_due and (seat == "user" or (seat == "lead" and not (todo.sealed or todo.asks_user)))

    def may_reopen(self, seat, todo):
        return seat in PLANNERS and todo.status in ("blocked", *CLOSED) and todo.is_open_to(seat)

    @property
    def is_fresh(self):
        return self.goal.status == "ready_for_oracle" and self.goal.proposed == self.world.content

    def may_propose(self, seat):
        goal = self.goal
        is_done = goal.todos and all(todo.status in CLOSED for todo in goal.todos if todo.required)
        is_due = goal.status in ("active", "ready_for_oracle") and not self.is_fresh
        return seat in PLANNERS and is_due and is_done and not self.world.broken

    def may_decide(self, seat, passing):
        if seat == "user":
            return self.is_fresh and self.goal.reviewer != "user"
        if passing and self.goal.vetoed == self.world.content:
            return False
        return (
            self.is_fresh and seat in REVIEWERS and seat not in self.goal.authors and not self.goal.reviewer
        )

    def may_finish(self, seat):
        return seat in PLANNERS and self.is_fresh and self.goal.approved

    def may_clear(self, seat):
        is_untouched = self.goal.proposal == "0" * 64 and not any(todo.sealed for todo in self.goal.todos)
        return seat == "user" or (seat == "lead" and is_untouched)

    def may_claim(self, seat, actions):
        others = [held for other, held in self.board.items() if other != seat]
        return (
            seat not in ("user", "oracle")
            and len(others) < BOARD_SIZE
            and not any(actions & held for held in others)
        )

    def may_release(self, seat, owner):
        return owner in self.board and seat in (owner, "user")

    def may_ask(self, sender, receiver):
        return (sender == "lead" and receiver in CHILDREN) or (sender in CHILDREN and receiver == "lead")

    def may_reply(self, seat, message):
        return seat == message.receiver and message.shown and not message.answers
