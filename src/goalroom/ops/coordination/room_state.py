"""What posts, requests and handoffs all need of a goal's room."""

import os
from collections.abc import Iterator
from typing import Annotated, Any

from goalroom import workspace
from goalroom.core.cas import Cas
from goalroom.core.coordination import goal_room as rules
from goalroom.core.coordination.goal_room import (
    OWNER_CHANGE,
    RoomPost,
    Terms,
)
from goalroom.core.coordination.goal_room import Request as Governed
from goalroom.core.paths import EVERYTHING, listed, within
from goalroom.core.plan_text import tidy
from goalroom.core.planning import goals
from goalroom.core.planning.goals import Goal
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, Refusal, invalid
from goalroom.core.seats import USER
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import UNLISTED, Request
from goalroom.ops.base.targets import Name
from goalroom.ops.coordination import board_state
from goalroom.store.tables.board import boundaries
from goalroom.store.tables.goal_room import POSTS, REQUESTS
from goalroom.store.tables.pools import assignments
from goalroom.store.tables.project import SEATS
from goalroom.workspace.paths import normalise

BODIES = ("body", "output", "change", "reason", "validation_plan", "transient_text", "custom_message")


class InRoom(Request, kw_only=True, frozen=True):
    goal_id: Annotated[Name, UNLISTED] | None = None
    scope: Annotated[Name, UNLISTED] | None = None


class ToRoom(InRoom, kw_only=True, frozen=True):
    cas: Annotated[Cas, UNLISTED] | None = None

    def fingerprint(self, call: Call) -> tuple[str, dict[str, Any]]:
        # A receipt's hash has no key, so a short text in it could be guessed.
        given = targets.payload(call, self)
        keyed = {name: call.session.post.digest(given[name]) for name in BODIES if name in given}
        return call.name, given | keyed | {"seat": call.caller.name}


def open_room(call: Call, request: ToRoom) -> Goal:
    goal = targets.need_goal(call, request)
    goals.check_not_frozen(goal)
    targets.check_cas(call, request.cas, goal)
    return goal


def draft(call: Call, goal: Goal, kind: str, body_hash: str, sender: str | None = None) -> RoomPost:
    """The room's next post."""
    last = call.tx.first(POSTS, "goal_id = ?", goal.id, order="number DESC")
    number = last.number + 1 if last else 1
    return RoomPost(sender or call.caller.name, kind, body_hash, call.tx.now, goal_id=goal.id, number=number)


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
