"""The records of a pi-goals store. As in pi-goals, an unknown key is an error."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from goalroom.core.cas import ID_PATTERN
from goalroom.core.plan_text import MAX_OBJECTIVE
from goalroom.core.planning.goals import GoalStatus, Loop, Usage
from goalroom.core.planning.todos import Owner, Policy, Priority, TodoStatus
from goalroom.core.review.claims import Confidence, Recommendation, ValidationStatus
from goalroom.core.review.proofs import Decision, Proposal, Verdict

Id = Annotated[str, Meta(pattern=ID_PATTERN)]
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Number = Annotated[int, Meta(ge=0, le=10**14)]
Texts = Annotated[
    tuple[Annotated[str, Meta(max_length=4096, pattern=r"\A[^\x00]*\Z")], ...], Meta(max_length=512)
]


class _Strict(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class Goal(_Strict):
    goal_id: Id
    objective: Annotated[str, Meta(min_length=1, max_length=MAX_OBJECTIVE)]
    status: GoalStatus
    revision: Number
    created_at: Number
    updated_at: Number
    scope: str = "local"
    scope_label: str | None = None


class RuntimeGoal(Goal):
    usage: Usage = Usage()
    loop: Loop | None = None
    completion_proposal: Proposal | None = None
    oracle_decision: Decision | None = None
    gate: Any = None


class Overlay(Struct):
    goal: Raw = Raw(b"null")
    delegations: dict[str, str] = {}


class Node(_Strict):
    id: Annotated[str, Meta(pattern=r"\Atodo_[0-9a-f]{12}\Z")]
    path: Annotated[str, Meta(pattern=r"\A[0-9]{1,6}(\.[0-9]{1,6})*\Z")]
    title: str
    status: TodoStatus
    owner: Owner
    priority: Priority
    required: bool
    created_at: Number
    updated_at: Number
    parent_id: str | None = None
    acceptance_criteria: Texts = ()
    evidence_refs: Texts = ()
    validation_commands: Texts = ()


class Attempt(_Strict):
    attempt_id: Id
    status: str
    validation_policy: Policy
    launched_at: Number
    run_id: Id | None = None
    agent: Id | None = None
    delegation_depth: Number | None = None
    returned_at: Number | None = None
    settled_at: Number | None = None


class Claim(_Strict):
    claim_version: Literal[1]
    attempt_id: Id
    claim_hash: Hash
    validation_policy: Policy
    returned_at: Number
    evidence_refs: Texts = ()
    validation_commands: Texts = ()
    no_ship: bool = False


class Validation(_Strict):
    validation_version: Literal[1]
    attempt_id: Id
    claim_hash: Hash
    validation_policy: Policy
    status: ValidationStatus
    verdict: Verdict
    recommended_action: Recommendation
    no_ship: bool
    confidence: Confidence
    output_hash: Hash
    validated_at: Number
    blocking_issues: tuple[str, ...] = ()
    """Old lines have these in clear, in place of the next two."""
    blocking_issues_hash: Hash | None = None
    blocking_issues_count: Number | None = None
    evidence_refs: Texts = ()
    validation_commands: Texts = ()
    agent: Id | None = None
    run_id: Id | None = None


class Settlement(_Strict):
    settlement: Literal["accepted", "rejected"]
    attempt_id: Id
    claim_hash: Hash
    validation_policy: Policy
    reason_hash: Hash | None = None


class Receipt(_Strict):
    schema: Literal["pi-goals.goal-mutation-receipt.v1"]
    tool_name: Id
    mutation_id: Id
    request_hash: Hash
    applied_at: Number
    body_stored: Literal[False]
    expected_goal_revision: Number | None = None
    expected_graph_revision: Number | None = None
    expected_todo_revision: Number | None = None


class Data(_Strict):
    """Which of these a line has follows from its kind."""

    goal_id: str | None = None
    goal: Goal | None = None
    nodes: list[Node] | None = None
    policy: dict[str, int] | None = None
    node: Node | None = None
    todo_id: str | None = None
    attempt: Attempt | None = None
    claim: Claim | None = None
    validation: Validation | None = None
    settlement: Settlement | None = None
    receipt: Receipt | None = None
    snapshot_file: Literal["snapshot.json"] | None = None


class Entry(_Strict):
    schema: str
    kind: str
    at: Number
    data: Data
    revision: Number | None = None


class Graph(_Strict):
    goal_id: str
    revision: Number
    nodes: list[Node]
    policy: dict[str, int] | None = None


class Claims(_Strict):
    attempts: dict[str, Attempt] = {}
    claims: dict[str, Claim] = {}
    validations: dict[str, Validation] = {}
    settlements: dict[str, Settlement] = {}


class Snapshot(_Strict):
    format_version: Literal[1]
    goal_id: str
    written_at: Number
    revisions: dict[Literal["goal", "todos"], Number]
    todo_graph: Graph
    claims: Claims
    goal: Goal | None = None
