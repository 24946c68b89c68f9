"""Adding seats, joining them to teams, and continuing a goal whose owner is gone."""

from goalroom.core import seats
from goalroom.core.records import replace
from goalroom.core.refusal import LATER, NEVER, Refusal, invalid
from goalroom.core.seats import ANYONE, LEADERS, ONLY_USER, USER, Role, Seat, TeamRole
from goalroom.ops.base import targets
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Request, mutation, procedure, query
from goalroom.ops.base.results import Part, Result, page_of
from goalroom.ops.base.session import need_seat, new_seat_id
from goalroom.ops.base.targets import Name, OfGoal
from goalroom.ops.planning.goals import store_goal
from goalroom.store.tables.project import SEATS


class SeatChanged(Result):
    seat: str
    seat_id: str
    role: Role
    parent: str | None = None
    goal_id: str | None = None

    @classmethod
    def of(cls, seat: Seat, goal_id: str | None = None) -> "SeatChanged":
        return cls(seat.name, seat.id, seat.role, seat.parent, goal_id)


class PlaceSeat(Request, frozen=True):
    name: Name
    role: TeamRole
    parent: Name | None = None


def _place(call: Call, seat: Seat, request: PlaceSeat) -> SeatChanged:
    if request.parent == seat.name:
        raise invalid("parent", "A seat cannot be its own parent.")
    seats.check_parent(request.role, need_seat(call.tx, request.parent) if request.parent else None)
    call.tx.put(SEATS, seat := replace(seat, role=request.role, parent=request.parent, named=True))
    call.tx.about = f"{seat.name} as {seat.role}" + (f" under {seat.parent}" if seat.parent else "")
    return SeatChanged.of(seat)


@mutation(PlaceSeat, ONLY_USER, listed=False)
def add_seat(call: Call, request: PlaceSeat) -> SeatChanged:
    """Add a named seat."""
    seats.check_name(request.name)
    if other := call.tx.first(SEATS, "lower(name) = ?", request.name.lower()):
        step = f"Choose another name, or change it with `goalroom seat set {other.name}`."
        raise Refusal("seat_exists", f"There is a seat called {other.name}.", step)
    return _place(call, Seat(request.name, new_seat_id(), request.role, call.tx.now), request)


@mutation(PlaceSeat, ONLY_USER, listed=False)
def set_seat(call: Call, request: PlaceSeat) -> SeatChanged:
    """Change a seat's role and parent. A running agent follows at its next call."""
    seat = need_seat(call.tx, request.name)
    for child in call.tx.find(SEATS, "parent = ?", seat.name):
        if not child.named:  # A subagent has no more authority than the session that started it.
            call.tx.put(SEATS, replace(child, role=seats.SUBAGENT_ROLE[request.role]))
        elif request.role not in seats.PARENT_ROLES[child.role]:
            message = f"{seat.name} is the parent of {child.name}, which the role {request.role} cannot be."
            raise invalid("role", message, f"Give {child.name} another parent first.")
    return _place(call, seat, request)


class SeatRow(Part):
    name: str
    role: Role
    held: bool
    parent: str | None = None
    host: str | None = None


class SeatList(Result):
    seats: list[SeatRow]
    cursor: str | None = None


class GetSeats(Request, frozen=True):
    cursor: Name | None = None


@query(GetSeats, ANYONE, listed=False)
def get_seats(call: Call, request: GetSeats) -> SeatList:
    """The seats, and whether each has a live holder."""
    found = call.tx.find(SEATS, "name > ?", request.cursor or "", order="name", limit=100)
    rows = [SeatRow(s.name, s.role, call.store.engine.is_held(s.name), s.parent, s.host) for s in found]
    shown = rows[: min(page_of(rows), 99)]
    return SeatList(shown, shown[-1].name if len(shown) < len(rows) else None)


class TakeSeat(OfGoal, frozen=True):
    seat: Name | None = None


@procedure(TakeSeat, LEADERS)
def take_seat(call: Call, request: TakeSeat) -> SeatChanged:
    """Only if the user asks: continue a goal whose owner is gone, or that has none."""
    with call.writing() as tx:
        caller = call.caller
        owned = request.seat and request.goal_id is None and targets.goal_owned_by(call, request.seat)
        goal = owned or targets.need_goal(call, request)
        if request.seat not in (None, goal.owner or USER, caller.name if goal.owner is None else None):
            step = f"Pass seat={goal.owner}." if goal.owner else "Leave seat out."
            raise Refusal("forbidden", "Only the seat that owns an open goal can be taken.", step, NEVER)
        if goal.owner is None:
            store_goal(call, replace(goal, owner=caller.name))
            tx.about = f"goal taken by {caller.name}"
        if goal.owner in (None, caller.name):
            return SeatChanged.of(need_seat(tx, caller.name), goal.id)
        assert goal.owner
        if caller.named or not call.session.leased:
            step = f"Ask the user to run `goalroom goal assign {caller.name}`."
            raise Refusal("forbidden", f"This session is tied to the seat {caller.name}.", step, LATER)
    call.session.move_to(goal.owner)
    with call.reading() as tx:
        return SeatChanged.of(need_seat(tx, goal.owner), goal.id)
