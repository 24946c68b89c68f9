"""An oracle's verdict on a claim."""

from typing import Annotated, Any

from goalroom.core.hashing import ordered_hash
from goalroom.core.plan_text import tidy
from goalroom.core.planning import transitions
from goalroom.core.planning.goals import Goal
from goalroom.core.planning.todos import Policy, Todo, TodoStatus
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, Refusal, invalid
from goalroom.core.review import authorship, claims
from goalroom.core.review.claims import Attempt, Confidence, Recommendation, Validation
from goalroom.core.review.proofs import Verdict, is_hash
from goalroom.core.seats import REVIEWERS
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import TERSE, UNLISTED, Id, Lines, mutation
from goalroom.ops.base.results import Result
from goalroom.ops.base.targets import Name, OnGoal, payload
from goalroom.ops.planning.returning import need_attempt
from goalroom.ops.review import independence, roots, settling
from goalroom.ops.review.settling import ClaimRule, Composition
from goalroom.store.tables.goals import ATTEMPTS, TODOS

_ECHOES = ("claim_hash", "expected_validation_policy")


class Validate(OnGoal, frozen=True):
    verdict: Verdict
    recommended_action: Recommendation
    no_ship: bool
    confidence: Confidence
    claim_hash: Name
    expected_attempt_id: Name
    expected_validation_policy: Annotated[Policy, TERSE]
    output_hash: Name
    expected_content: Name | None = None
    blocking_issues: Lines | None = None
    evidence_refs: Lines | None = None
    validation_commands: Annotated[Lines, UNLISTED] | None = None
    agent: Annotated[Id, UNLISTED] | None = None
    run_id: Annotated[Id, UNLISTED] | None = None

    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        given = payload(call, self, rename={"expected_attempt_id": "attempt_id"})
        return call.name, {name: value for name, value in given.items() if name not in _ECHOES}


class Validated(Result):
    attempt_id: str
    claim_hash: str
    validation: Validation
    claim_rule: ClaimRule
    auto_accept: bool
    failures: list[str]
    oracle_composition: Composition
    node_status: TodoStatus
    not_settled: str | None = None
    """Why a strict PASS did not settle a claim that it was meant to."""

    def line(self) -> str:
        unsettled = f" ({self.not_settled})" if self.not_settled else ""
        return f"validation {self.validation.status}; the TODO is {self.node_status}{unsettled}"


@mutation(Validate, REVIEWERS)
def validate_goal_todo_claim(call: Call, request: Validate) -> Validated:
    """Judge an oracle_required claim that you did not write. get_review_packet has the expected values."""
    plan, todo, attempt = need_attempt(call, request.expected_attempt_id, request)
    _check_reviewable(call, plan.goal, todo, attempt, request)
    assert attempt.claim
    claim = attempt.claim
    issues, evidence = request.blocking_issues or [], tidy(request.evidence_refs)
    roots.require_evidence(call, roots.root_of(call, claim), plan.goal, evidence)
    validation = Validation(
        status=claims.validation_status(request.verdict, request.no_ship, issues),
        verdict=request.verdict,
        recommended_action=request.recommended_action,
        no_ship=request.no_ship,
        confidence=request.confidence,
        blocking_issues_hash=ordered_hash(issues),
        blocking_issues_count=len(issues),
        output_hash=request.output_hash,
        validated_at=call.tx.now,
        reviewer=authorship.as_reviewer(call.caller),
        evidence_refs=evidence,
        validation_commands=tidy(request.validation_commands),
        agent=request.agent,
        run_id=request.run_id,
    )
    if validation.allows_accept:
        authorship.check_not_vetoed(call.caller, todo.vetoed, claim.content, f"goalroom review {todo.path}")
        settling.check_fresh(call, attempt)
    call.tx.put(ATTEMPTS, attempt := replace(attempt, validation=validation))

    failures, not_settled = validation.strict_failures, None
    if attempt.auto_accept and not failures:
        try:
            transitions.check_not_waiting(todo)
            todo = settling.accept(plan, todo, attempt, automatically=True)
        except Refusal as refusal:
            not_settled = refusal.code
    # These go past the plan, because a review leaves the tree's revision alone.
    elif call.caller.is_user:
        call.tx.put(TODOS, replace(todo, vetoed=None if validation.allows_accept else claim.content))
    elif not validation.allows_accept:
        call.tx.put(TODOS, settling.count_failed_review(call, todo))

    call.tx.about = f"TODO {todo.path} {request.verdict}" + (", done" if todo.status == "done" else "")
    findings = "\n".join([f"{request.verdict} ({request.confidence})", *issues])
    for reader in [attempt.parent] if validation.allows_accept else [attempt.parent, attempt.seat]:
        call.tell(reader, f"review of TODO {todo.path}", findings)
    composition = Composition.of(validation, plan.goal)
    return Validated(
        attempt.id,
        request.claim_hash,
        validation,
        composition.claim_rule,
        not failures,
        failures,
        composition,
        todo.status,
        not_settled,
    )


def _check_reviewable(call: Call, goal: Goal, todo: Todo, attempt: Attempt, request: Validate) -> None:
    claims.check_unsettled(attempt)
    if attempt.claim is None:
        raise Refusal("claim_not_returned", "This attempt has no claim yet.", "Wait for it.", LATER)
    if attempt.policy != "oracle_required":
        step = f"{attempt.parent} accepts or rejects it directly."
        raise Refusal("claim_validation_policy_mismatch", "This claim is for parent_review.", step)
    independence.check_claim(call, goal, todo, attempt)
    transitions.check_user_not_asked(todo, call.caller)
    for parameter, given, actual in (
        ("claim_hash", request.claim_hash, attempt.claim.hash),
        ("expected_validation_policy", request.expected_validation_policy, attempt.policy),
        ("expected_content", request.expected_content or attempt.claim.content, attempt.claim.content),
    ):
        if given != actual:
            raise invalid(
                parameter, f"{parameter} is not the current claim's.", "Call get_review_packet again."
            )
    if not is_hash(request.output_hash):
        step = "Pass the SHA-256 of your review, or the outputHash of get_review_packet."
        raise Refusal("validation_output_hash_invalid", "output_hash is 64 lowercase hex digits.", step)
