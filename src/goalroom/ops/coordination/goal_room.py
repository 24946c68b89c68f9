"""Posting to a goal's room and reading it. A post's text goes live; the room keeps its hash."""

import os
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from goalroom import workspace
from goalroom.core.cas import Cas
from goalroom.core.coordination import goal_room as rules
from goalroom.core.coordination.goal_room import (
    OWNER_CHANGE,
    Audience,
    Decision,
    Priority,
    Risk,
    RoomPost,
    Terms,
)
from goalroom.core.coordination.goal_room import Request as Governed
from goalroom.core.paths import EVERYTHING, listed, within
from goalroom.core.plan_text import tidy
from goalroom.core.planning import goals
from goalroom.core.planning.goals import Goal
from goalroom.core.post.messages import Rouse
from goalroom.core.post.routing import RATE_WINDOW_MS, rate_limited
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, Refusal, invalid
from goalroom.core.seats import ANYONE, MEMBERS, USER
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import UNLISTED, Count, Lines, Request, Text, mutation, query
from goalroom.ops.base.results import Part, Result, page_of
from goalroom.ops.base.targets import Name
from goalroom.ops.coordination import board_state
from goalroom.ops.review import roots
from goalroom.store.tables.board import boundaries
from goalroom.store.tables.goal_room import POSTS, REQUESTS
from goalroom.store.tables.pools import assignments
from goalroom.store.tables.project import SEATS
from goalroom.workspace.paths import normalise

MAX_READERS = 64
MAX_POSTS_SEARCHED = 500
_BODIES = ("body", "output", "change", "reason", "validation_plan", "transient_text", "custom_message")


class InRoom(Request, kw_only=True, frozen=True):
    goal_id: Annotated[Name, UNLISTED] | None = None
    scope: Annotated[Name, UNLISTED] | None = None


class ToRoom(InRoom, kw_only=True, frozen=True):
    cas: Annotated[Cas, UNLISTED] | None = None

    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        # A receipt's hash has no key, so a short text in it could be guessed.
        given = targets.payload(call, self)
        keyed = {name: call.session.post.digest(given[name]) for name in _BODIES if name in given}
        return call.name, given | keyed | {"seat": call.caller.name}


def open_room(call: Call, request: ToRoom) -> Goal:
    goal = targets.need_goal(call, request)
    goals.check_not_frozen(goal)
    targets.check_cas(call, request.cas, goal)
    return goal


def draft(call: Call, goal: Goal, kind: str, body_hash: str, sender: str | None = None) -> RoomPost:
    """The room's next post."""
    last = call.tx.first(POSTS, "goal_id = ?", goal.id, order="number DESC")
    return RoomPost(
        goal.id, last.number + 1 if last else 1, sender or call.caller.name, kind, body_hash, call.tx.now
    )


def superiors(call: Call, goal: Goal, seat: str) -> list[str]:
    """Who may decide for a seat, nearest first: its parents, the goal's owner and theirs, and the user."""

    def lineage(name: str | None) -> Iterator[str]:
        while found := call.tx.get(SEATS, name):
            yield found.name
            name = found.parent

    own, owners = list(lineage(seat)), list(lineage(goal.owner))
    return [*own[1:], *(owners if set(own).isdisjoint(owners) else ()), USER]


def superior(call: Call, goal: Goal, seat: str) -> str:
    return superiors(call, goal, seat)[0]


def checked_terms(call: Call, kind: str, requester: str, terms: Terms) -> Terms:
    """The terms with their paths in normal form and the owner of those paths confirmed."""
    rules.check_terms(kind, terms)
    names = ("allowed_paths", "forbidden_paths", "requested_paths")
    paths = {name: tidy([normalise(call.place, path) for path in getattr(terms, name)]) for name in names}
    for name, given in paths.items():
        if EVERYTHING in given:
            raise invalid(name, f"{name} cannot be the whole repository.", "Name files or folders.")
        if name != "forbidden_paths" and any(map(workspace.evidence.is_secret, given)):
            raise invalid(name, f"{name} names a file that holds secrets.", "Leave it to the user.")
    terms = replace(terms, **paths)
    if kind != OWNER_CHANGE:
        return terms
    owner = _owner(call, terms)
    if owner == requester:
        raise invalid("requested_paths", "The requester owns those paths.", "Make the change directly.")
    return replace(terms, owner_worker=owner)


def _owner(call: Call, terms: Terms) -> str:
    """By the pool's plan if there is one, and otherwise by the board."""
    tx, wanted = call.tx, terms.requested_paths
    named = board_state.peer(tx, terms.owner_worker).name if terms.owner_worker else None
    plan = {own.seat: own.owned_paths for own in assignments(tx)}
    holdings = plan or {boundary.seat: boundary.paths for boundary in boundaries(tx)}
    owners = [seat for seat, held in holdings.items() if all(within(held, path) for path in wanted)]
    if named is None and len(owners) != 1:
        raise invalid("owner_worker", "No one seat has all of those paths.", "Name it in owner_worker.")
    # With nothing on record about either the seat or the paths, there is nothing to contradict.
    if named and named not in owners and (plan or owners or named in holdings):
        step = f"Ask {listed(owners)}." if owners else "Make one request for each owner, or ask your parent."
        raise Refusal("path_not_owned", f"{named} does not have all of {listed(wanted)}.", step)
    return named or owners[0]


def open_request(call: Call, post: RoomPost, request_id: str, decider: str, terms: Terms) -> RoomPost:
    """Store a post together with the request that it makes."""
    tx = call.tx
    where = "requester = ? AND state IN ('open', 'deferred') AND goal_id = ?"
    if tx.count(REQUESTS, where, post.sender, post.goal_id) >= rules.MAX_OPEN_PER_REQUESTER:
        message = f"{post.sender} has {rules.MAX_OPEN_PER_REQUESTER} undecided requests."
        raise Refusal("too_many_requests", message, f"Wait for {decider} to decide some.", LATER)
    request = Governed(request_id, post.goal_id, post.kind, post.sender, decider, post.number, tx.now, terms)
    tx.put(REQUESTS, request)
    tx.put(POSTS, post := replace(post, request_id=request_id))
    return post


def new_request_id() -> str:
    return f"req_{os.urandom(6).hex()}"


def heading(post: RoomPost, terms: Terms) -> str:
    about = [post.kind, terms.command, post.todo_id, post.lane and f"in lane {post.lane}"]
    if terms.requested_paths:
        about.append(f"for {listed(terms.requested_paths)} of {terms.owner_worker}")
    if refs := (*post.evidence_refs, *post.artifact_refs):
        about.append(f"(see {listed(refs)})")
    return " ".join(filter(None, about))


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
        for name in _BODIES
        if (text := getattr(request, name, None)) is not None
    }
    hashes = {name: call.session.post.digest(text) for name, text in texts.items()}
    limit = call.settings.messages_per_minute
    if tx.count(POSTS, "sender = ? AND created_at > ?", sender, tx.now - RATE_WINDOW_MS) >= limit:
        raise rate_limited(sender, None, limit)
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

    text = "\n".join(
        [heading(post, terms), *(t if name == "body" else f"{name}: {t}" for name, t in texts.items())]
    )
    # Only a request wakes anyone, since only a request has a seat waiting on it.
    urgent = [parent, terms.owner_worker] if is_request else []
    for reader in dict.fromkeys([*urgent, *_readers(call, goal, post, parent)]):
        what = "request" if post.request_id and reader in (parent, terms.owner_worker) else "room"
        rouse: Rouse = "idle" if reader in urgent else "never"
        # Text that only workers got would be a chat that their parent can never read.
        seat = call.tx.get(SEATS, reader)
        witness = parent if seat and {seat.role, call.caller.role} <= {"worker", "subagent"} else None
        call.tell(reader, what, text, post.request_id or post.id, rouse, witness)
    return Posted(post.id, post.request_id, parent if post.request_id else None)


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
    team = call.tx.find(
        SEATS,
        "(name = ? OR parent IN (?, ?, ?)) AND role <> 'subagent'",
        goal.owner,
        *(goal.owner, parent, post.sender),
        limit=MAX_READERS,
    )
    roles = rules.AUDIENCE_ROLES[post.audience]
    present = [seat.name for seat in team if seat.role in roles and call.store.engine.is_held(seat.name)]
    return present if parent == USER and not post.request_id else [parent, *present]


class PostRow(Part):
    msg_id: str
    sender: str
    kind: str
    created_at: int
    body_hash: str
    audience: Audience = "all"
    priority: Priority = "normal"
    lane: str | None = None
    tags: tuple[str, ...] = ()
    todo_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    output_hash: str | None = None
    evidence_refs: tuple[str, ...] = ()
    artifact_refs: tuple[str, ...] = ()
    expires_at: int | None = None
    request_id: str | None = None
    decision: Decision | None = None
    receiver: str | None = None
    attempt_id: str | None = None
    state: str | None = None
    decider: str | None = None
    terms: dict[str, Any] | None = None


def row_of(call: Call, post: RoomPost) -> PostRow:
    shown = {
        name: getattr(post, name) for name in PostRow.__struct_fields__ if name in post.__struct_fields__
    }
    row = PostRow(post.id, **shown)
    if post.request_id and not post.decision:
        request = call.tx.need(REQUESTS, post.request_id)
        row.state, row.decider = request.state, request.decider
        row.terms = msgspec.to_builtins(request.terms) or None
    return row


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
    rows = [row_of(call, post) for post in found[: request.limit]]
    count = page_of(rows)
    if count < len(found):
        return Room(rows[:count], str(found[count - 1].number))
    return Room(rows, str(searched[-1].number) if len(searched) == most else None)
