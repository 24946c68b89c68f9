"""Posting to a goal's room and reading it. A post's text goes live; the room keeps its hash."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from goalroom.core.coordination import goal_room as rules
from goalroom.core.coordination.goal_room import (
    Audience,
    PostFields,
    Priority,
    RequestState,
    Risk,
    RoomPost,
    Terms,
)
from goalroom.core.plan_text import tidy
from goalroom.core.planning.goals import Goal
from goalroom.core.post.messages import Rouse
from goalroom.core.post.routing import check_rate, rate_window
from goalroom.core.records import replace
from goalroom.core.refusal import invalid
from goalroom.core.seats import ANYONE, MEMBERS, USER
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import UNLISTED, Count, Lines, Text, mutation, query
from goalroom.ops.base.results import Result, page_of
from goalroom.ops.base.targets import Name
from goalroom.ops.coordination.room_state import (
    BODIES,
    InRoom,
    ToRoom,
    checked_terms,
    draft,
    heading,
    new_request_id,
    open_request,
    open_room,
    superior,
)
from goalroom.ops.review import roots
from goalroom.store.tables.goal_room import POSTS, REQUESTS
from goalroom.store.tables.project import SEATS

MAX_POSTS_SEARCHED = 500


class Post(ToRoom, frozen=True):
    kind: Name
    body: Text
    todo_id: Annotated[Name, UNLISTED] | None = None
    audience: Annotated[Audience, UNLISTED] | None = None
    priority: Annotated[Priority, UNLISTED] | None = None
    lane: Annotated[Name, UNLISTED] | None = None
    tags: Annotated[Lines, UNLISTED] | None = None
    evidence_refs: Annotated[Lines, UNLISTED] | None = None
    artifact_refs: Annotated[Lines, UNLISTED] | None = None
    output: Annotated[Text, UNLISTED] | None = None
    run_id: Annotated[Name, UNLISTED] | None = None
    task_id: Annotated[Name, UNLISTED] | None = None
    ttl_ms: Annotated[Count, UNLISTED] | None = None
    requires_parent_action: Annotated[bool, UNLISTED] = False

    requested_paths: Annotated[Lines, UNLISTED] | None = None
    owner_worker: Annotated[Name, UNLISTED] | None = None
    change: Annotated[Text, UNLISTED] | None = None
    reason: Annotated[Text, UNLISTED] | None = None
    validation_plan: Annotated[Text, UNLISTED] | None = None
    risk_level: Annotated[Risk, UNLISTED] = "medium"
    no_ship: Annotated[bool, UNLISTED] = False
    agent: Annotated[Name, UNLISTED] | None = None
    output_contract: Annotated[Name, UNLISTED] | None = None
    context_scope_id: Annotated[Name, UNLISTED] | None = None
    required_tools: Annotated[Lines, UNLISTED] | None = None
    allowed_paths: Annotated[Lines, UNLISTED] | None = None
    forbidden_paths: Annotated[Lines, UNLISTED] | None = None


class Posted(Result):
    msg_id: str
    request_id: str | None = None
    decider: str | None = None


@mutation(Post, MEMBERS)
def post_goal_room(call: Call, request: Post) -> Posted:
    """Tell the team. kind: FINDING, QUESTION, ANSWER, BLOCKER, RISK, or to ask the parent
    {DELEGATION,ORACLE,CONTEXT,OWNER_CHANGE}_REQUEST. Also: lane, tags, evidence_refs, requested_paths."""
    goal, tx, sender = open_room(call, request), call.tx, call.caller.name
    kind = rules.postable_kind(request.kind)
    texts = {
        name: rules.checked_body(name, text)
        for name in BODIES
        if (text := getattr(request, name, None)) is not None
    }
    hashes = {name: call.session.post.digest(text) for name, text in texts.items()}
    sent = tx.count(POSTS, "sender = ? AND created_at BETWEEN ? AND ?", sender, *rate_window(tx.now))
    check_rate(sender, sent, call.settings.messages_per_minute)
    is_request = kind in rules.REQUESTS
    post = replace(
        draft(call, goal, kind, hashes["body"]),
        audience=request.audience or ("parent" if is_request else "all"),
        priority=request.priority or rules.usual_priority(kind),
        lane=request.lane,
        tags=tidy(request.tags),
        todo_id=request.todo_id and targets.todo_by_ref(call, goal, request.todo_id).id,
        task_id=request.task_id,
        run_id=request.run_id,
        output_hash=hashes.get("output"),
        evidence_refs=tidy(request.evidence_refs),
        artifact_refs=tidy(request.artifact_refs),
        expires_at=request.ttl_ms and tx.now + request.ttl_ms,
    )
    rules.check_post(post)
    roots.require_evidence(call, call.place.root, goal, (*post.evidence_refs, *post.artifact_refs))
    terms, parent = _terms_of(request, hashes), superior(call, goal, sender)
    if is_request or request.requires_parent_action or post.kind == "NO_SHIP_ALERT":
        terms = checked_terms(call, kind, sender, terms)
        post = open_request(call, post, new_request_id(), parent, terms)
    elif terms != Terms():
        raise invalid("kind", f"A {kind} asks for nothing, so it takes no terms.", "Make it a request.")
    else:
        tx.put(POSTS, post)
    tx.about = " ".join(filter(None, (kind, post.request_id)))

    labelled = (text if name == "body" else f"{name}: {text}" for name, text in texts.items())
    _pass_on(call, goal, post, terms, "\n".join([heading(post, terms), *labelled]))
    return Posted(post.id, post.request_id, parent if post.request_id else None)


def _pass_on(call: Call, goal: Goal, post: RoomPost, terms: Terms, text: str) -> None:
    parent = superior(call, goal, post.sender)
    deciders = [parent, terms.owner_worker] if post.request_id else []
    # Only a request wakes anyone, since only a request has a seat waiting on it.
    woken = deciders if post.kind in rules.REQUESTS else []
    for reader in dict.fromkeys([*woken, *_readers(call, goal, post, parent)]):
        what = "request" if reader in deciders else "room"
        rouse: Rouse = "idle" if reader in woken else "never"
        # Text that only workers got would be a chat that their parent can never read.
        seat = call.tx.get(SEATS, reader)
        witness = parent if seat and {seat.role, call.caller.role} <= {"worker", "subagent"} else None
        call.tell(reader, what, text, post.request_id or post.id, rouse, witness)


def _terms_of(request: Post, hashes: dict[str, str]) -> Terms:
    given = {
        name: value for name, value in msgspec.to_builtins(request).items() if name in Terms.__struct_fields__
    }
    keyed = {
        f"{name}_hash": hashes[name] for name in ("change", "reason", "validation_plan") if name in hashes
    }
    return msgspec.convert(given | keyed, Terms)


def _readers(call: Call, goal: Goal, post: RoomPost, parent: str) -> list[str]:
    """The parent whatever the audience, and those of the audience who are there."""
    roles, leaders = rules.AUDIENCE_ROLES[post.audience], (goal.owner, parent, post.sender)
    live = filter(None, (call.tx.get(SEATS, name) for name in sorted(call.store.engine.holders())))
    team = (seat for seat in live if seat.name == goal.owner or (seat.parent and seat.parent in leaders))
    present = [seat.name for seat in team if seat.role in roles]
    return present if parent == USER and not post.request_id else [parent, *present]


class PostRow(PostFields, kw_only=True, frozen=True):
    msg_id: str
    state: RequestState | None = None
    decider: str | None = None
    terms: dict[str, Any] | None = None


def _row(call: Call, post: RoomPost) -> PostRow:
    row = PostRow(msg_id=post.id, **{name: getattr(post, name) for name in PostFields.__struct_fields__})
    if post.request_id is None or post.decision:
        return row
    asked = call.tx.need(REQUESTS, post.request_id)
    terms = msgspec.to_builtins(asked.terms) or None
    return replace(row, state=asked.state, decider=asked.decider, terms=terms)


class Read(InRoom, frozen=True):
    undecided: bool = False
    kind: Annotated[Name, UNLISTED] | None = None
    sender: Annotated[Name, UNLISTED] | None = None
    todo_id: Annotated[Name, UNLISTED] | None = None
    lane: Annotated[Name, UNLISTED] | None = None
    tag: Annotated[Name, UNLISTED] | None = None
    limit: Annotated[int, Meta(ge=1, le=100), UNLISTED] = 20
    cursor: Annotated[str, Meta(pattern=r"\A\d{1,12}\Z"), UNLISTED] | None = None


class Room(Result):
    posts: list[PostRow]
    cursor: str | None = None
    next: str | None = None

    @classmethod
    def up_to(cls, posts: list[PostRow], last: RoomPost) -> "Room":
        return cls(posts, str(last.number), f'Call get_goal_room with cursor="{last.number}" for the rest.')


@query(Read, ANYONE)
def get_goal_room(call: Call, request: Read) -> Room:
    """Posts, without text. Filters: kind, sender, lane, tag."""
    tx = call.tx
    if not (goal := targets.latest_goal(call, request)):
        return Room([], status="no_goal")
    filters = {
        "goal_id = ?": goal.id,
        "kind = ?": request.kind and rules.kind_named(request.kind),
        "sender = ?": request.sender,
        "todo_id = ?": request.todo_id and targets.todo_by_ref(call, goal, request.todo_id).id,
        "lane = ?": request.lane,
        "number < ?": request.cursor and int(request.cursor),
    }
    filters = {clause: value for clause, value in filters.items() if value is not None}
    where = " AND ".join(filters)
    if request.undecided:
        where += (
            " AND number IN (SELECT post FROM requests WHERE goal_id = ? AND state IN ('open', 'deferred'))"
        )
    most = MAX_POSTS_SEARCHED if request.tag else request.limit + 1
    values = [*filters.values(), *[goal.id] * request.undecided]
    searched = tx.find(POSTS, where, *values, order="number DESC", limit=most)
    # An expired post is hidden, but a request is not decided by running out of time.
    found = [
        post
        for post in searched
        if (post.request_id or not post.expires_at or tx.now < post.expires_at)
        and (request.tag is None or request.tag in post.tags)
    ]
    rows = [_row(call, post) for post in found[: request.limit]]
    count = page_of(rows)
    if count < len(found):
        return Room.up_to(rows[:count], found[count - 1])
    return Room.up_to(rows, searched[-1]) if len(searched) == most else Room(rows)
