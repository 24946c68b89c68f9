"""A row of the table. A target is a ratio within one run, since absolute times drift."""

from typing import NamedTuple

from benchmarks.rig import figure


class Row(NamedTuple):
    work: str
    ours: str
    against: str = ""
    ratio: str = ""
    target: str = ""
    is_met: bool | None = None
    ms: tuple[float, float] | None = None
    """Ours and a peer's, for the chart."""


def faster(work: str, ours_ms: float, peer: str, theirs_ms: float, target: float | None) -> Row:
    ratio = theirs_ms / ours_ms
    verdict = (f"{target}x", ratio >= target) if target else ("", None)
    words = f"{ratio:.1f}x faster" if ratio >= 1 else f"{1 / ratio:.1f}x slower"
    return Row(
        work, f"{figure(ours_ms)} ms", f"{peer} {figure(theirs_ms)} ms", words, *verdict, (ours_ms, theirs_ms)
    )


def within(work: str, ours_ms: float, floor: str, floor_ms: float, target: float | None) -> Row:
    ratio = ours_ms / floor_ms
    against = f"{floor} {figure(floor_ms)} ms"
    verdict = (f"≤ {target}", ratio <= target) if target else ("", None)
    return Row(work, f"{figure(ours_ms)} ms", against, f"{ratio:.2f} of it", *verdict)


def at_most(work: str, size: float, unit: str, limit: int, against: str = "") -> Row:
    return Row(work, f"{size:,.0f} {unit}", against, target=f"≤ {limit:,} {unit}", is_met=size <= limit)
