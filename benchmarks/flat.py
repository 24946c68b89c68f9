"""Whether what an agent calls costs the same in a store of 100,000 TODOs and 1,000,000 events."""

import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks import interfaces, stores, tour, watch
from benchmarks.rig import call, race, server, timed
from benchmarks.row import Row, within
from benchmarks.watch import Times

LARGE = "100,000 TODOs, 1,000,000 events"
LAPS = 25
FLAT = 1.5


def flat(folder: Path) -> Iterator[Row]:
    build = partial(tour.project, folder, stores.level)
    roots = build(100), stores.aged(folder, "aged-tour", partial(build, 100_000))
    with server(roots[0], "lead") as small, server(roots[1], "lead") as large:
        for tool, arguments in ("get_goal", {}), ("add_goal_todo", {"title": "New task", **stores.OPTIONAL}):
            work = {
                "small": partial(call, small, tool, **arguments),
                "large": partial(call, large, tool, **arguments),
            }
            ms = race({size: timed(each) for size, each in work.items()})
            yield within(f"{LARGE}: {tool}, repeated", ms["large"], "at 100 TODOs", ms["small"], FLAT)
    yield from _compare("tools", *watch.in_turns(watch.touring(interfaces.Mcp), roots, LAPS))
    yield from _compare("hooks", *watch.in_turns(watch.hooks, roots, LAPS))


def _compare(kind: str, small: Times, large: Times) -> Iterator[Row]:
    """The one that grew most stands for all. Any other that misses the target gets a row too."""
    ratios = {name: large[name] / small[name] for name in large}
    worst, *others = sorted(ratios, key=ratios.get, reverse=True)
    middle = f"{statistics.median(ratios.values()):.2f} of it"
    yield Row(f"{LARGE}: the median of all {len(ratios)} {kind}", "", "at 100 TODOs", middle)
    for name in worst, *(name for name in others if ratios[name] > FLAT):
        yield within(f"{LARGE}: the worst of them, {name}", large[name], "at 100 TODOs", small[name], FLAT)
