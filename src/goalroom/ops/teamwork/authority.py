"""Who may wire hosts and start or end agents. That work is outside the store, so no operation guards it."""

from goalroom.core.seats import ONLY_USER, check_role
from goalroom.ops.base.session import Session


def check_is_user(session: Session, what: str) -> None:
    """The user's session reads nothing, so a damaged store cannot keep agents running or hosts wired."""
    if session.seat or session.agent:
        check_role(session.caller(), ONLY_USER, what)
