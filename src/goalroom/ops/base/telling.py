"""Passing a call's text to its readers."""

from goalroom.core.refusal import Refusal
from goalroom.ops.base.call import Call


def deliver(call: Call) -> list[str]:
    """The readers that could not be reached. The call has committed, so nothing here may refuse it."""
    missed: list[str] = []
    for told in call.told:
        if told.seat not in missed:
            try:
                call.session.post.deliver(*told)
            except Refusal:
                missed.append(told.seat)
    return missed
