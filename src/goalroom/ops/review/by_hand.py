"""A review by a person, who says only pass or fail. The packet supplies all else that a verdict needs."""

from goalroom.core.hashing import text_hash
from goalroom.ops.base.results import Result
from goalroom.ops.base.session import Session
from goalroom.ops.planning.resolving import resolve_goal_todo
from goalroom.ops.review.completion import record_goal_oracle
from goalroom.ops.review.packets import Packet
from goalroom.ops.review.reviews import validate_goal_todo_claim


def give_verdict(session: Session, packet: Packet, *, passed: bool, findings: str) -> Result:
    findings = findings or ("Reviewed by hand." if passed else "Failed by hand, with no findings given.")
    verdict = {"goal_id": packet.goal_id, "verdict": "PASS" if passed else "FAIL", "no_ship": not passed}
    if not packet.todo:
        return session.ask(
            record_goal_oracle,
            **verdict,
            evidence_summary=findings,
            expected_proposal_hash=packet.proposal_hash,
        )
    action = "accept_claim" if passed else "reject_claim"
    attempt = {
        "expected_attempt_id": packet.attempt_id,
        "expected_validation_policy": packet.validation_policy,
    }
    if packet.validation_policy == "oracle_required":
        validated = session.ask(
            validate_goal_todo_claim,
            **verdict,
            **attempt,
            recommended_action=action,
            confidence="HIGH",
            blocking_issues=None if passed else [findings],
            output_hash=text_hash(findings),
            claim_hash=packet.claim_hash,
            expected_content=packet.content,
        )
        # Only the user may be both the oracle and the one who settles.
        if validated.node_status == "done" or not session.caller().is_user:
            return validated
    return session.ask(
        resolve_goal_todo,
        **attempt,
        goal_id=packet.goal_id,
        todo_id=packet.todo.todo_id,
        action=action,
        reason=None if passed else findings,
        expected_claim_hash=packet.claim_hash,
    )
