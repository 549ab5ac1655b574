#!/usr/bin/env python3
"""Writes the output of `wayra ops support`, read from stdin, into docs/ops.md. Other back ends keep their columns."""

import re
import sys
from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"
BACK_ENDS = ["cpu", "cuda", "opencl", "vulkan", "sycl"]
TABLE = re.compile(r"^\| op \| (?:cpu|cuda|opencl|vulkan|sycl)\d* \|.*\n(?:\|.*\n)+", re.MULTILINE)


def columns(text: str) -> dict[str, dict[str, str]]:
    """The cells of each back end, by op."""
    table = TABLE.search(text)
    if table is None:
        sys.exit("error: there is no table of ops; pipe `wayra ops support` into this script")
    head, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table[0].splitlines())
    return {name.rstrip("0123456789"): {row[0]: row[i] for row in rows} for i, name in enumerate(head) if i > 0}


def updated(page: str, survey: str) -> str:
    fresh = columns(survey)
    cells = columns(page) | fresh
    names = [name for name in BACK_ENDS if name in cells]
    rows = [["op", *names]] + [[op, *(cells[name].get(op, "?") for name in names)] for op in next(iter(fresh.values()))]
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|\n")
    return TABLE.sub("".join(lines), page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(), sys.stdin.read()))
