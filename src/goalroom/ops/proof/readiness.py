"""Readiness: whether anything that forbids shipping is true of this project, or of its guards."""

from collections.abc import Callable
from typing import Literal

from goalroom.core.refusal import LATER, Refusal
from goalroom.core.seats import PLANNERS
from goalroom.live.cancel import Cancel
from goalroom.ops.base.call import Call
from goalroom.ops.base.declare import Request, procedure
from goalroom.ops.base.results import Part, Result
from goalroom.ops.base.session import Session


class Outcome(Part):
    name: str
    passed: bool
    detail: str | None = None
    """Why it failed."""
    next: str | None = None


class Readiness(Result):
    verdict: Literal["PASS", "FAIL"]
    no_ship: bool
    checks: list[Outcome]
    failed_checks: list[str]

    def line(self) -> str:
        failures = [f"{each.name}: {each.detail} {each.next}" for each in self.checks if not each.passed]
        passed = len(self.checks) - len(failures)
        return "\n".join([f"{self.verdict}: {passed} of {len(self.checks)} probes passed.", *failures])


@procedure(Request, PLANNERS)
def zob_coms_readiness(call: Call, request: Request) -> Readiness:
    """Probe for no-ship faults."""
    return assess(call.session, call.progress, call.cancel)


def assess(session: Session, progress: Callable[[str], None], cancel: Cancel) -> Readiness:
    """Unlike an operation, this works on a store that is blocked."""
    from goalroom.ops.proof.probes import probes

    outcomes = []
    for probe in probes(session):
        if cancel.is_set():
            raise Refusal("cancelled", "The probes were cancelled.", "Call again to run them.", LATER)
        progress(probe.name)
        outcomes.append(outcome_of(probe.name, probe.run))
    failed = [outcome.name for outcome in outcomes if not outcome.passed]
    return Readiness("FAIL" if failed else "PASS", bool(failed), outcomes, failed, status="ok")


def outcome_of(name: str, run: Callable[[], None]) -> Outcome:
    try:
        run()
    except Refusal as refusal:
        return Outcome(name, False, refusal.message, refusal.next)
    except OSError as error:
        return Outcome(name, False, f"The probe could not run: {error}.", "Repair that, then try again.")
    return Outcome(name, True)
