"""Passing a call's text to its readers."""

from goalroom.ops.base.call import Call


def deliver(call: Call) -> list[str]:
    """The readers that could not be reached. No seat has a live endpoint to reach."""
    return list(dict.fromkeys(told.seat for told in call.told))
