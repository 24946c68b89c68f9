"""Every operation through every interface, on a small project and on large ones of several shapes.

uv run python -m benchmarks.sweep [--shape NAME]... [--interface NAME]... [--all]
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

from benchmarks import interfaces, rig, stores, tour
from benchmarks.watch import MAX_LAPS, Times, Watch
from goalroom.ops.base import catalog

FLAT = 1.5
NOISE_MS = 1


class Shape(NamedTuple):
    words: str
    grow: Callable[[Path, int], None]
    size: int
    is_kept: bool = True
    """Off for a shape that is quicker to make than to copy, or that knows its own path."""


SMALL = Shape("100 TODOs", stores.wide, 100, is_kept=False)
SHAPES = {
    "wide": Shape("100,000 TODOs under one parent", stores.wide, 100_000),
    "deep": Shape("6,000 TODOs, 60 levels deep", stores.deep, 6000),
    "chain": Shape("a chain of 10,000 dependencies", stores.chain, 10_000),
    "goals": Shape("5,000 finished goals", stores.goals, 5000),
    "messages": Shape("100,000 messages", stores.messages, 100_000),
    "seats": Shape("200 busy seats", stores.seats, 200, is_kept=False),
    "tracked": Shape("50,000 tracked files", stores.tracked, 50_000, is_kept=False),
    "untracked": Shape("50,000 untracked files", stores.untracked, 50_000, is_kept=False),
}


def timed_tour(
    kind: type[interfaces.Python], route: Callable[[tour.Act, Path], None], laps: int, root: Path
) -> Times:
    with ExitStack() as stack:
        watch = Watch()
        act = watch.acting_through(kind(root, stack))
        for _ in watch.laps(laps):
            route(act, root)
        return watch.medians()


def operations(kind: type[interfaces.Python], root: Path) -> Times:
    times = timed_tour(kind, tour.lap, MAX_LAPS, root)
    if missing := set(filter(kind.has, catalog.operations())) - {*times, *tour.WHOLE_STORE}:
        sys.exit(f"The tour in benchmarks/tour.py leaves out: {', '.join(sorted(missing))}.")
    return times


def hooks(root: Path) -> Times:
    with interfaces.hooks(root, "w0", peers=("w1", "lead")) as session:
        watch = Watch()
        for _ in watch.laps():
            watch.hooks(session)
        return watch.medians()


def web(root: Path) -> Times:
    def fetch() -> bytes:
        with urlopen(link) as response:
            return response.read()

    with interfaces.served(root) as (link, _):
        watch = Watch()
        for _ in watch.laps():
            watch.time("the page", fetch)
        return watch.medians()


INTERFACES: dict[str, Callable[[Path], Times]] = {
    "web": web,
    "hooks": hooks,
    "Python": partial(operations, interfaces.Python),
    "MCP": partial(operations, interfaces.Mcp),
    "CLI": partial(operations, interfaces.Cli),
    "upkeep": partial(timed_tour, interfaces.Cli, tour.upkeep, 1),  # Last, since it archives history.
}


def measure(name: str, shape: Shape, chosen: list[str]) -> dict[str, Times]:
    print(f"Timing {shape.words}", file=sys.stderr)
    with rig.isolated() as folder:
        build = partial(tour.project, folder, shape.grow, shape.size)
        root = stores.kept(folder, name, build) if shape.is_kept else build()
        return {each: timing(root) for each, timing in INTERFACES.items() if each in chosen}


def summary(small: Times, large: Times, shown: int | None) -> tuple[str, str, str]:
    ratios = {name: large[name] / small[name] for name in large}
    grown = [name for name, ratio in ratios.items() if ratio > FLAT and large[name] - small[name] > NOISE_MS]
    worst = (
        f"`{name}` {rig.figure(large[name])} ms ({ratios[name]:,.1f}x)"
        for name in sorted(grown, key=ratios.get, reverse=True)[:shown]
    )
    flat = f"{len(ratios) - len(grown)} of {len(ratios)}"
    return f"{statistics.median(ratios.values()):.2f}", flat, ", ".join(worst)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--shape", action="append", choices=SHAPES)
    parser.add_argument("--interface", action="append", choices=INTERFACES)
    parser.add_argument(
        "--all", action="store_true", help="list every time on the small project, and all growth"
    )
    parser.add_argument("--write", action="store_true", help="put the tables in docs/performance.md")
    options = parser.parse_args()
    chosen, shown = options.interface or list(INTERFACES), None if options.all else 3
    small = measure("small", SMALL, chosen)

    def slowest(times: Times) -> str:
        names = sorted(times, key=times.get, reverse=True)[:shown]
        return ", ".join(f"`{name}` {rig.figure(times[name])} ms" for name in names)

    def growth() -> Iterator[tuple[str, ...]]:
        for name in options.shape or SHAPES:
            for interface, large in measure(name, SHAPES[name], chosen).items():
                yield SHAPES[name].words, interface, *summary(small[interface], large, shown)

    base = (
        (each, len(ms), f"{rig.figure(statistics.median(ms.values()))} ms", slowest(ms))
        for each, ms in small.items()
    )
    tables = [
        rig.print_table((f"On {SMALL.words}", "Operations", "Median", "Slowest"), base),
        rig.print_table(("Shape", "Interface", "Median ratio", "Flat", "Grew most"), growth()),
    ]
    if options.write:
        rig.publish("sweep", *tables)


if __name__ == "__main__":
    main()
