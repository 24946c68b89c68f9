"""Passing a call's text to its readers."""

from goalroom.core.post.messages import MAX_BODY_BYTES
from goalroom.core.refusal import Refusal
from goalroom.ops.base.call import Call

_CUT = "\n[The rest is too long to pass on.]"


def deliver(call: Call) -> list[str]:
    """The readers that could not be reached. The call has committed, so nothing here may refuse it."""
    missed: dict[str, None] = {}
    for told in call.told:
        if told.witness in missed:
            missed[told.seat] = None
        elif told.seat not in missed:
            try:
                call.session.post.deliver(told.seat, told.kind, _fitted(told.text), told.ref, told.rouse)
            except Refusal:
                missed[told.seat] = None
    return list(missed)


def _fitted(text: str) -> str:
    data = text.encode()
    return (
        text
        if len(data) <= MAX_BODY_BYTES
        else data[: MAX_BODY_BYTES - len(_CUT)].decode(errors="ignore") + _CUT
    )
