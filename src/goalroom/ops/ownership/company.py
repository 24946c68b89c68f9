"""Who else works in the project, as the write guard sees it.

A session and its subagents count as one party, so that an agent with helpers is still working alone.
"""

import os
from functools import cached_property

from goalroom.core.coordination.boundaries import Boundary
from goalroom.core.ownership.guard import FRESH_MS, Standing, Touch
from goalroom.core.ownership.pools import Assignment
from goalroom.core.paths import outers_of
from goalroom.core.planning.goals import WORKABLE
from goalroom.core.review.authorship import Edit
from goalroom.core.seats import Seat
from goalroom.ops.base.call import Call
from goalroom.store.tables.board import boundaries
from goalroom.store.tables.goals import EDITS, GOALS
from goalroom.store.tables.pools import POOLS, assignments
from goalroom.store.tables.project import SEATS

_MAX_SEATS = 256
_MAX_PEER_EDITS = 2000
_MAX_EDITS = 64
_MAX_RECENT = 500


class Company:
    def __init__(self, call: Call) -> None:
        self.tx, self.caller, self.place = call.tx, call.caller, call.place
        self._call = call
        self._engine = call.store.engine
        self._has_more_peers = False
        self._heads: dict[str, Seat | None] = {}
        self._live: dict[str, bool] = {}

    @cached_property
    def party(self) -> str:
        caller = self.caller
        return self.party_of(caller.parent) if caller.parent and not caller.named else caller.name

    def head(self, name: str) -> Seat | None:
        """The seat itself, or for a subagent that of its session."""
        if name not in self._heads:
            seat = self.tx.get(SEATS, name)
            self._heads[name] = self.head(seat.parent) if seat and seat.parent and not seat.named else seat
        return self._heads[name]

    def party_of(self, name: str) -> str:
        return head.name if (head := self.head(name)) else name

    def is_live_peer(self, name: str) -> bool:
        party = self.party_of(name)
        if party not in self._live:
            self._live[party] = party != self.party and self._engine.is_held(party)
        return self._live[party]

    @cached_property
    def live_peers(self) -> list[Seat]:
        """The seats of the other live sessions, and then of a bounded number of their subagents."""
        heads = (self.head(name) for name in self._engine.holders())
        seats = list({head.name: head for head in heads if head and self.is_live_peer(head.name)}.values())
        for seat in seats:  # It grows, since subagents have subagents.
            if len(seats) >= _MAX_SEATS:
                break
            children = self.tx.find(SEATS, "parent = ?", seat.name, limit=_MAX_SEATS)
            self._has_more_peers |= len(children) == _MAX_SEATS
            seats += (child for child in children if not child.named)
        self._has_more_peers |= len(seats) >= _MAX_SEATS
        return seats

    def peers_paths(self, root: str) -> set[str] | None:
        """Every path of a worktree that a live peer has edited or claimed, or None if they are too many."""
        paths = {path for boundary in self.live_boundaries(root) for path in boundary.paths}
        for seat in self.live_peers:
            edits = self.tx.find(EDITS, "seat = ?", seat.name, limit=_MAX_PEER_EDITS)
            paths.update(edit.path for edit in edits if edit.root == root)
            if self._has_more_peers or len(edits) == _MAX_PEER_EDITS:
                return None
        return paths

    def live_boundaries(self, root: str) -> list[Boundary]:
        return [each for each in self.boundaries if each.root == root and self.is_live_peer(each.seat)]

    @cached_property
    def boundaries(self) -> list[Boundary]:
        return [boundary for boundary in boundaries(self.tx) if self.party_of(boundary.seat) != self.party]

    def has_gone(self, boundary: Boundary) -> bool:
        from goalroom.ops.coordination.board_state import is_gone  # Few writes meet a boundary.

        return is_gone(self._call, boundary)

    @cached_property
    def standing(self) -> Standing:
        everyone = assignments(self.tx)
        own = next((each for each in everyone if each.seat == self.party), None)
        pool = self.tx.get(POOLS, own.goal_id) if own else None
        return Standing(own, pool, [each for each in everyone if each is not own], self._is_halted)

    def _is_halted(self, assignment: Assignment) -> bool:
        goal = self.tx.need(GOALS, assignment.goal_id)
        return goal.status not in WORKABLE and not self._engine.is_held(assignment.seat)

    def leads_pool_in(self, root: str) -> bool:
        goals = (self.tx.need(GOALS, goal_id) for goal_id in {each.goal_id for each in self.standing.others})
        led = (goal for goal in goals if goal.owner == self.party and goal.status in WORKABLE)
        return any(self.tx.need(POOLS, goal.id).root == root for goal in led)

    def has_edited(self, root: str, path: str) -> bool:
        return any(edit.path == path and self.is_mine(edit) for edit in self.edits_of(root, path))

    def is_mine(self, edit: Edit) -> bool:
        return edit.agent == self.caller.agent or self.party_of(edit.seat) == self.party

    def is_peers(self, edit: Edit) -> bool:
        return not self.is_mine(edit) and self.is_live_peer(edit.seat)

    def edits_of(self, root: str, path: str) -> list[Edit]:
        """The latest edits of a path, and of the folders above it, which may have been moved or removed."""
        return [edit for outer in outers_of(path) for edit in self._latest_edits(root, outer)]

    def edits_reached(self, touch: Touch) -> list[Edit]:
        """Live peers' fresh edits that a write could overwrite."""
        if os.path.isdir(os.path.join(touch.root, touch.path)):
            edits = self.tx.find(EDITS, "root = ?", touch.root, order="seq DESC", limit=_MAX_RECENT)
        else:
            edits = self._latest_edits(touch.root, touch.path)
        return [edit for edit in edits if self.tx.now - edit.at <= FRESH_MS and self.is_peers(edit)]

    def _latest_edits(self, root: str, path: str) -> list[Edit]:
        return self.tx.find(EDITS, "root = ? AND path = ?", root, path, order="seq DESC", limit=_MAX_EDITS)
