"""The gate as five stages, each with a state and a few words, for a glance."""

from typing import Literal

from goalroom.core.paths import listed
from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import Tree
from goalroom.core.review.freshness import MEANING
from goalroom.ops.base.results import Part
from goalroom.ops.review.gate import Gate

State = Literal["passed", "next", "later", "stale", "failed"]
_Finding = tuple[State, str]


class Stage(Part):
    name: str
    state: State
    note: str


def stages_of(goal: Goal, tree: Tree, gate: Gate) -> list[Stage]:
    if gate.unverified:
        return [Stage("Complete", "stale", "Imported as complete. Goalroom verified none of it.")]
    findings = {
        "TODOs": _todos(tree),
        "Checks": _checks(gate),
        "Proposal": _proposal(tree, gate),
        "Oracle": _oracle(goal, gate),
        "Complete": _complete(goal, gate),
    }
    return [Stage(name, *finding) for name, finding in findings.items()]


def _todos(tree: Tree) -> _Finding:
    if not tree.total:
        return "next", "None planned yet"
    return (
        ("next", f"{tree.blockers:,} still to close")
        if tree.blockers
        else ("passed", "All required are closed")
    )


def _checks(gate: Gate) -> _Finding:
    passed = sum(check.exit_code == 0 for check in gate.checks)
    if not gate.checks:
        return "later", "None, so it takes your review" if gate.lacks_checks else "None to run"
    if failed := sum(bool(check.exit_code) for check in gate.checks):
        return "failed", f"{failed} of {len(gate.checks)} failed"
    if passed < len(gate.checks):
        return "later", "Run with the proposal"
    if gate.stale == "content_changed":
        return "stale", "Passed on older content"
    return "passed", f"{passed} of {passed} passed"


def _proposal(tree: Tree, gate: Gate) -> _Finding:
    if not gate.content:
        return ("later", "After the TODOs") if tree.blocker_count else ("next", "The owner has to propose")
    if gate.stale:
        return "stale", f"Changed since: {listed(gate.changed, 3)}" if gate.changed else MEANING[gate.stale]
    return "passed", f"On content {gate.content[:12]}"


def _oracle(goal: Goal, gate: Gate) -> _Finding:
    if not goal.decision:
        is_due = gate.next_action == "record_goal_oracle"
        return ("next", "Awaits an independent review") if is_due else ("later", "No review yet")
    verdict = goal.decision.verdict + (", no ship," if goal.decision.no_ship else "")
    note = f"{verdict} by {gate.reviewer.seat}" if gate.reviewer else verdict
    if goal.decision.verdict != "PASS" or goal.decision.no_ship:
        return "failed", note
    if gate.next_action in ("update_goal", "none"):
        return "passed", note
    return "stale", f"{note}, on an earlier state"


def _complete(goal: Goal, gate: Gate) -> _Finding:
    if goal.status == "complete":
        return "passed", "Verified; goalroom certificate has the proof"
    return (
        ("next", "The owner has to complete it")
        if gate.next_action == "update_goal"
        else ("later", "Not yet")
    )
