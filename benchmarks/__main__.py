"""Goalroom beside its peers: `uv run python -m benchmarks [ROW]...`. Exits with 1 if a target is missed."""

import sys

from benchmarks import peers, rig
from benchmarks.rows import ROWS


def main(names: list[str]) -> int:
    if unknown := set(names) - set(ROWS):
        sys.exit(f"No such row: {', '.join(unknown)}. The rows are: {', '.join(ROWS)}.")
    peers.install()
    missed = []

    def lines():
        for name in names or ROWS:
            with rig.isolated() as folder:
                for row in ROWS[name](folder):
                    missed.append(row.is_met is False)
                    yield *row[:-1], {True: "yes", False: "**no**", None: ""}[row.is_met]

    rig.print_table(("Work", "Goalroom", "Against", "Ratio", "Target", "Met"), lines())
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
