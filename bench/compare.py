#!/usr/bin/env python3
"""Time `wayra bench` against your own llama-bench in turns, and print medians and ratios.

A machine's speed drifts with heat and other work, so only figures taken in turns compare fairly. Flags after `--` go
to both programs. Build llama.cpp for this machine: a generic build may use no vector instructions.

    compare.py --llama-bench PATH -- -m model.gguf -p 512 -n 128 -t 8 -ngl 0
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple


class Test(NamedTuple):
    model: str
    name: str


Speeds = dict[Test, list[float]]


def test_of(row: dict[str, Any]) -> Test:
    parts = [f"{label}{row[key]}" for label, key in (("pp", "n_prompt"), ("tg", "n_gen")) if row[key]]
    depth = f" @ d{row['n_depth']}" if row.get("n_depth") else ""
    return Test(Path(row["model_filename"]).name, "+".join(parts) + depth)


def measure(command: list[str], speeds: Speeds) -> None:
    """Runs one program once, and adds its tokens a second to `speeds`."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
        rows = json.loads(done.stdout)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{shlex.join(command)} failed:\n{error.stderr[-2000:]}")
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}")
    except json.JSONDecodeError:
        sys.exit(f"{shlex.join(command)} did not print JSON")
    measured = {test_of(row): row["avg_ts"] for row in rows}
    if len(measured) < len(rows):
        sys.exit("only -m, -p, -n, -pg and -d may have several values; run once for each value of the other flags")
    for test, speed in measured.items():
        speeds.setdefault(test, []).append(speed)


def spread(values: list[float], digits: int) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(ours: Speeds, theirs: Speeds) -> None:
    rows = [["model", "test", "wayra t/s", "llama.cpp t/s", "ratio"]]
    for test, speeds in ours.items():
        if test not in theirs:
            sys.exit(f"llama-bench did not run {test.name} on {test.model}")
        ratios = [speed / other for speed, other in zip(speeds, theirs[test], strict=True)]
        rows.append([*test, spread(speeds, 1), spread(theirs[test], 1), spread(ratios, 2)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wayra", default=str(Path(__file__).resolve().parents[1] / "build/bin/wayra"))
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each program takes (default: 5)")
    parser.add_argument(
        "--wayra-flags", type=shlex.split, default=[], help='for wayra alone: --wayra-flags="-dev cuda"'
    )
    parser.add_argument(
        "--llama-flags", type=shlex.split, default=[], help='for llama-bench alone: --llama-flags="-fa 1"'
    )
    parser.add_argument("flags", nargs="+", help="for both programs, after --")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    repetitions = [] if {"-r", "--repetitions"} & set(options.flags) else ["-r", "1"]
    shared = [*options.flags, *repetitions, "-o", "json"]
    ours: Speeds = {}
    theirs: Speeds = {}
    turns = [
        ([options.wayra, "bench", *options.wayra_flags, *shared], ours),
        ([options.llama_bench, *options.llama_flags, *shared], theirs),
    ]
    for index in range(options.rounds):
        print(f"round {index + 1} of {options.rounds}", file=sys.stderr)
        for command, speeds in turns:
            measure(command, speeds)
        turns.reverse()  # neither always runs on the other's heat
    print_table(ours, theirs)
    print("\nMedians over the rounds, with the lowest and highest. A ratio is of two runs in one round.")


if __name__ == "__main__":
    main()
