"""Turning a pi-goals history into Goalroom's records."""

from shlex import quote
from typing import Any

from goalroom.core.hashing import ordered_hash
from goalroom.core.plan_text import shorten
from goalroom.core.planning import goals
from goalroom.core.planning.goals import Goal, Loop
from goalroom.core.planning.outline import Item
from goalroom.core.planning.todos import Tree, position_of
from goalroom.core.records import replace
from goalroom.core.refusal import Refusal
from goalroom.core.review.checks import check_runnable
from goalroom.core.review.claims import RETURNABLE, Attempt, AttemptStatus, Claim, Validation
from goalroom.core.seats import USER
from goalroom.ops.base.call import Call
from goalroom.ops.imports.grafting import Graft
from goalroom.ops.planning.plan import Plan
from goalroom.store.importers import items
from goalroom.store.importers import pi_records as pi
from goalroom.store.importers.pi_goals import History
from goalroom.store.tables.goals import ATTEMPTS, GOALS, TODOS, TREES

_COPIED = (
    "id",
    "status",
    "owner",
    "priority",
    "required",
    "created_at",
    "acceptance_criteria",
    "evidence_refs",
)
_ATTEMPTED = ("delegated", "claim_returned", "needs_review", "needs_oracle")


def has_open_claim(history: History) -> bool:
    return bool(history.goal) and bool(history.claims.claims.keys() - history.claims.settlements.keys())


def adopt(call: Call, history: History, source: pi.Goal, content: str) -> Graft:
    """A claim that is still open is bound to `content`, since pi-goals bound it to nothing."""
    tx, goal = call.tx, _goal(call, history, source)
    tx.about = f"imported: {shorten(goal.objective, 60)}"
    tx.put(GOALS, goal)
    tx.put(TREES, Tree(goal.id))
    graft = Graft(Plan(call, replace(goal, status="active")))
    attempts = {}
    for launched in history.claims.attempts.values():
        attempt = _attempt(call, history, launched, content)
        tx.put(ATTEMPTS, attempt)
        attempts[attempt.todo_id] = attempt
    graft.add(_outline(call, history, attempts, graft.notes))
    tx.put(TREES, replace(graft.plan.tree, revision=history.todos_revision))
    if source.status == "ready_for_oracle":
        graft.notes.append(f"{goal.id} is active again: propose it here, where its checks run.")
    return graft


def _goal(call: Call, history: History, source: pi.Goal) -> Goal:
    file, runtime = history.file("goal.log.jsonl"), history.runtime
    try:
        scope = goals.check_scope(source.scope)
    except Refusal as refusal:
        raise file.refuse("malformed_line", refusal.message) from None
    # A proposal from there is bound to no content, so it cannot go on through the gate here.
    status = "active" if source.status == "ready_for_oracle" else source.status
    loop = (runtime and runtime.loop) or Loop(False, call.settings.max_turns)
    goal = Goal(
        id=history.id,
        objective=source.objective,
        scope=scope,
        scope_label=source.scope_label,
        loop=replace(loop, enabled=status == "active"),
        seq=call.tx.seq,
        created_at=source.created_at,
        updated_at=source.updated_at,
        status=status,
        revision=source.revision,
        unverified=status == "complete",
    )
    if goal.open_scope and (other := call.tx.first(GOALS, "open_scope = ?", scope)):
        step = f"Finish {other.id} or clear it, then import again."
        raise file.refuse("goal_already_active", f"This goal is open in {scope}, and so is {other.id}.", step)
    if runtime and status == "complete":
        goal = replace(goal, proposal=runtime.completion_proposal, decision=runtime.oracle_decision)
    return replace(goal, usage=runtime.usage) if runtime else goal


def _outline(call: Call, history: History, attempts: dict[str, Attempt], notes: list[str]) -> list[Item]:
    file, found = history.file("todos.log.jsonl"), {}
    items.check_count(file, len(history.nodes))
    for ordinal, node in sorted(
        enumerate(history.nodes.values(), 1), key=lambda pair: position_of(pair[1].path)
    ):
        if call.tx.get(TODOS, node.id):
            raise file.refuse("revision_conflict", f"{node.id} is in another goal too.")
        terms: dict[str, Any] = {name: getattr(node, name) for name in _COPIED}
        terms |= {"ordinal": ordinal, "asks_user": node.status == "needs_user"}
        terms["validation_commands"] = _runnable(node.validation_commands, notes)
        if attempt := attempts.get(node.id):
            terms |= {"attempt_id": attempt.id, "validation_policy": attempt.policy, "sealed": True}
        found[node.id] = Item(node.id, items.clean_title(file, node.title), terms)
    parents = {node.id: node.parent_id for node in history.nodes.values() if node.parent_id in found}
    return items.nest(found, parents, dict.fromkeys(found, file))


def _runnable(commands: tuple[str, ...], notes: list[str]) -> tuple[str, ...]:
    """pi-goals never ran its commands, so some need a shell. As they are, they could not even be waived."""
    runnable = []
    for command in filter(str.strip, commands):
        try:
            check_runnable(command)
        except Refusal:
            notes.append(f"A check now runs through sh -c: {shorten(command)}")
            command = f"sh -c {quote(command)}"
        runnable.append(command)
    return tuple(runnable)


def _attempt(call: Call, history: History, launched: pi.Attempt, content: str) -> Attempt:
    key, records = launched.attempt_id, history.claims
    claim, settlement = records.claims.get(key), records.settlements.get(key)
    # Only its latest attempt is linked to a TODO there.
    node = next(
        (history.nodes.get(todo) for todo, latest in history.delegations.items() if latest == key), None
    )
    status: AttemptStatus = "failed"
    if settlement:
        status = settlement.settlement
    elif node and node.status in _ATTEMPTED:
        status = "claim_returned" if claim else "running"
    validation = _validation(records.validations[key]) if key in records.validations else None
    if validation and validation.allows_accept and status in RETURNABLE:
        validation = None  # Nobody knows who gave that PASS, or for what content.
    attempt = Attempt(
        id=f"{key[:100]}:{history.id[-27:]}" if call.tx.get(ATTEMPTS, key) else key,
        goal_id=history.id,
        todo_id=node.id if node else "",
        parent=USER,
        policy=launched.validation_policy,
        seq=call.tx.seq,
        launched_at=launched.launched_at,
        seat=launched.agent,
        status=status,
        run_id=launched.run_id,
        depth=launched.delegation_depth,
        validation=validation,
        reason_hash=settlement.reason_hash if settlement else None,
    )
    if claim is None:
        return attempt
    bound = content if status == "claim_returned" else ""
    terms = claim.evidence_refs, _runnable(claim.validation_commands, []), claim.no_ship
    return replace(
        attempt, claim=Claim(claim.claim_hash, claim.returned_at, call.place.root, bound, (), *terms)
    )


def _validation(source: pi.Validation) -> Validation:
    shared = {name: getattr(source, name) for name in Validation.__struct_fields__ if name != "reviewer"}
    if source.blocking_issues_hash is None or source.blocking_issues_count is None:
        shared["blocking_issues_hash"] = ordered_hash(source.blocking_issues)
        shared["blocking_issues_count"] = len(source.blocking_issues)
    return Validation(**shared)
