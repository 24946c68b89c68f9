"""Goalroom beside its peers: `uv run python -m benchmarks [--write | ROW...]`. Exits with 1 on a miss."""

import argparse
import shutil
import sys
from collections.abc import Iterator

from benchmarks import chart, peers, rig, rows
from benchmarks.dashboard import dashboard
from benchmarks.flat import flat
from benchmarks.row import Row

ROWS = {
    row.__name__: row
    for row in (
        rows.writes,
        rows.next_task,
        flat,
        rows.writers,
        rows.send,
        rows.guard,
        rows.board,
        rows.cli,
        rows.start,
        rows.footprint,
        rows.sizes,
        rows.brief,
        dashboard,
    )
}
VERDICTS = {True: "yes", False: "**no**", None: ""}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--write", action="store_true", help="put the table and chart in docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"No such row: {', '.join(unknown)}. The rows are: {', '.join(ROWS)}.")
    if options.write and options.rows:
        parser.error("--write takes every row, so that the page shows one run.")
    if "dashboard" in (options.rows or ROWS) and not shutil.which("chromium"):
        parser.error("The row `dashboard` needs chromium on PATH.")
    peers.install()
    measured: list[Row] = []

    def lines() -> Iterator[tuple[str, ...]]:
        for name in options.rows or ROWS:
            with rig.isolated() as folder:
                for row in ROWS[name](folder):
                    measured.append(row)
                    yield row.work, row.ours, row.against, row.ratio, row.target, VERDICTS[row.is_met]

    table = rig.print_table(("Work", "Goalroom", "Against", "Ratio", "Target", "Met"), lines())
    if options.write:
        (picture := rig.PAGE.with_suffix(".svg")).write_text(chart.draw(measured))
        rig.publish("peers", f"![Goalroom's times beside its peers']({picture.name})", table)
    return int(any(row.is_met is False for row in measured))


if __name__ == "__main__":
    sys.exit(main())
