"""The review packet: what a reviewer must see before judging a claim or a goal."""

from typing import Any

from goalroom.core import freshness
from goalroom.core.checks import is_test_file
from goalroom.core.claims import Attempt
from goalroom.core.goals import Goal
from goalroom.core.hashing import ordered_hash
from goalroom.core.paths import within
from goalroom.core.plan_text import shorten
from goalroom.core.refusal import LATER, Refusal
from goalroom.core.seats import REVIEWERS
from goalroom.core.todos import Policy, Todo
from goalroom.ops import completion
from goalroom.ops.base import settling, targets, verifying
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Count, query
from goalroom.ops.base.results import PAGE_BYTES, Result, page_of
from goalroom.ops.base.targets import OfTodo, TodoRef
from goalroom.ops.base.verifying import CheckView
from goalroom.store.tables.goals import ATTEMPTS, TODOS, WAIVERS

Row = tuple[str, str]
"""A section of the packet, and a line in it."""
SECTIONS = ("waivers", "skipped", "changed_tests", "left_by_checks", "changed_files", "evidence", "criteria")


class Packet(Result, kw_only=True):
    goal_id: str
    objective: str
    root: str
    """The worktree that holds the content, which may not be the reviewer's."""
    content: str
    base: str | None = None
    """`git diff BASE CONTENT` shows the changes."""
    stale: str | None = None
    next: str
    checks: list[CheckView]
    proposal_hash: str | None = None
    todo: TodoRef | None = None
    title: str | None = None
    author: str | None = None
    attempt_id: str | None = None
    claim_hash: str | None = None
    validation_policy: Policy | None = None
    validation: str | None = None
    output_hash: str | None = None
    waivers: list[str] = []
    skipped: list[str] = []
    changed_tests: list[str] = []
    left_by_checks: list[str] = []
    evidence: list[str] = []
    changed_files: list[str] = []
    criteria: list[str] = []
    cursor: int | None = None


class GetPacket(OfTodo, frozen=True):
    cursor: Count | None = None


@query(GetPacket, REVIEWERS)
def get_review_packet(call: Call, request: GetPacket) -> Packet:
    """What to review: a TODO's claim, or by default the proposed goal or the first waiting claim.
    `git diff BASE CONTENT` shows the changes. Follow cursor to the end."""
    goal = targets.need_goal(call, request)
    if targets.names_todo(request):
        todo: Todo | None = targets.need_todo(call, goal, request)
    elif goal.status == "ready_for_oracle":
        return _paged(*_of_goal(call, goal), request.cursor or 0)
    else:
        todo = _first_waiting(call, goal)
    attempt = call.tx.get(ATTEMPTS, todo.attempt_id) if todo else None
    if todo is None or attempt is None or attempt.status != "claim_returned":
        what = f"TODO {todo.path} has no claim" if todo else "No claim or proposal is waiting"
        raise Refusal("nothing_to_review", f"{what}.", "Wait for one; get_goal shows the next step.", LATER)
    return _paged(*_of_claim(call, goal, todo, attempt), request.cursor or 0)


def _first_waiting(call: Call, goal: Goal) -> Todo | None:
    """An oracle's turn comes before validation, and the parent's after."""
    attempts = call.tx.find(ATTEMPTS, "goal_id = ? AND status = 'claim_returned'", goal.id, limit=200)
    settles = call.caller.name

    def turn(attempt: Attempt) -> tuple[bool, int]:
        needs_oracle = attempt.policy == "oracle_required" and attempt.validation is None
        return needs_oracle == (attempt.parent == settles), attempt.seq

    return call.tx.need(TODOS, min(attempts, key=turn).todo_id) if attempts else None


def _of_claim(call: Call, goal: Goal, todo: Todo, attempt: Attempt) -> tuple[Packet, list[Row]]:
    assert attempt.claim
    claim, root = attempt.claim, verifying.root_of(call, attempt.claim)
    now = verifying.content_of(call, root)
    needs_oracle = attempt.policy == "oracle_required" and not (
        attempt.validation and attempt.validation.allows_accept
    )
    packet = Packet(
        goal_id=goal.id,
        objective=shorten(goal.objective, 300),
        root=root,
        content=claim.content,
        base=goal.base,
        stale="content_changed" if verifying.changed_since(call, root, claim.content, claim.paths) else None,
        next="validate_goal_todo_claim"
        if needs_oracle
        else "accept_goal_todo_claim or reject_goal_todo_claim",
        checks=verifying.recorded(call, now, settling.claim_checks(call, goal, todo, claim)),
        todo=TodoRef(todo.id, todo.path),
        title=todo.title,
        author=attempt.seat,
        attempt_id=attempt.id,
        claim_hash=claim.hash,
        validation_policy=attempt.policy,
        validation=attempt.validation.status if attempt.validation else None,
        # A model cannot hash its own review, so it may cite what it was shown instead.
        output_hash=ordered_hash([claim.hash, claim.content]),
    )
    rows = [
        *_waivers(call, goal, todo.path),
        *(("criteria", criterion) for criterion in todo.acceptance_criteria),
        *_files(call, goal, root, claim.content, claim.paths),
        *(("evidence", ref) for ref in (*todo.evidence_refs, *claim.evidence_refs)),
    ]
    return packet, rows


def _of_goal(call: Call, goal: Goal) -> tuple[Packet, list[Row]]:
    assert goal.proposal
    assert goal.binding
    root = verifying.root_of(call, goal.binding)
    binding, tree = goal.binding, targets.tree_of(call, goal)
    stale = freshness.of_proposal(goal, tree)
    stale = completion.drift(call, goal)[0] if stale == freshness.FRESH else stale
    packet = Packet(
        goal_id=goal.id,
        objective=goal.objective,
        root=root,
        content=binding.content,
        base=goal.base,
        stale=None if stale == freshness.FRESH else stale,
        next=freshness.next_action(goal, tree, drifted=stale != freshness.FRESH),
        checks=verifying.recorded(call, binding.content, binding.checks),
        proposal_hash=goal.proposal.proposal_hash,
        author=binding.proposer,
    )
    files = _files(call, goal, root, binding.content, ())
    rows = [*_waivers(call, goal, None)]
    todos = call.tx.find(TODOS, "goal_id = ?", goal.id, order="position")
    rows += [("skipped", _not_done(todo)) for todo in todos if todo.status != "done" or todo.unverified]
    rows += [*files, *(("evidence", ref) for ref in binding.evidence_refs)]
    rows += [("criteria", f"{todo.path} {line}") for todo in todos for line in todo.acceptance_criteria]
    return packet, rows


def _not_done(todo: Todo) -> str:
    state = "imported as done, unverified" if todo.unverified else todo.status
    why = f": {todo.reason.code}" if todo.reason else ""
    return f"{todo.path} {shorten(todo.title)} ({'required' if todo.required else 'optional'}, {state}{why})"


def _waivers(call: Call, goal: Goal, todo_path: str | None) -> list[Row]:
    waivers = call.tx.find(WAIVERS, "goal_id = ?", goal.id, order="todo_path, requirement, command")
    return [
        ("waivers", str(waiver))
        for waiver in waivers
        if todo_path is None or waiver.todo_path in ("", todo_path)
    ]


def _files(call: Call, goal: Goal, root: str, content: str, paths: tuple[str, ...]) -> list[Row]:
    """Changed tests come first, and are listed even outside a claim's paths."""
    changes = verifying.changes_between(call, root, goal.base, content)
    litter = verifying.leftovers_in(call, root)
    return [
        *(("changed_tests", f"{status} {path}") for status, path in changes if is_test_file(path)),
        *(("left_by_checks", path) for path in sorted(litter)),
        *(
            ("changed_files", f"{status} {path}")
            for status, path in changes
            if not is_test_file(path) and (not paths or within(paths, path))
        ),
    ]


def _paged(packet: Packet, rows: list[Row], start: int) -> Packet:
    rest: list[Any] = [line for _, line in rows[start : start + 1000]]
    end = start + page_of(rest, max(PAGE_BYTES - len(packet.line()), 1000))
    for section, line in rows[start:end]:
        getattr(packet, section).append(line)
    packet.cursor = end if end < len(rows) else None
    return packet
