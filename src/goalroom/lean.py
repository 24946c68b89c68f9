"""Starting a short-lived process with no more imports than it needs."""

import sys


def import_msgspec() -> None:
    """Without `typing_extensions`, which it takes but does not need. It costs an eighth of a call."""
    is_hidden = sys.modules.setdefault("typing_extensions", None) is None  # type: ignore[arg-type]
    import msgspec  # noqa: F401

    if is_hidden:
        del sys.modules["typing_extensions"]
