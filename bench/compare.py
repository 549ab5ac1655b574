#!/usr/bin/env python3
"""Time `wayra bench` against your own llama-bench in turns, and print medians and ratios.

A machine's speed drifts with heat and other work, so only figures taken in turns compare fairly. Flags after `--` go
to every program. Build the peers for this machine: a generic build may use no vector instructions.

    compare.py --llama-bench PATH -- -m model.gguf -p 512 -n 128 -t 8 -ngl 0
    compare.py --llama-bench PATH --ik-bench PATH --rows prefill,decode,depth,streams,launch -- -m a.gguf,b.gguf -t 8

rows:
  prefill  a prompt of 512
  decode   32 tokens, and Wayra's share of the memory bandwidth
  depth    32 tokens after 4,096
  streams  32 tokens in each of 8 sequences; needs llama-batched-bench beside each llama-bench
  launch   a whole process that computes one token, and one that generates 8: their times, and the second's peak memory
  embed    a text of 512 through an encoder
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

WAYRA, LLAMA, IK = "wayra", "llama.cpp", "ik_llama.cpp"


class Test(NamedTuple):
    model: str
    name: str
    unit: str = "t/s"  # in any other, less is better


class Finished(NamedTuple):
    output: str
    notes: str
    seconds: float
    peak_bytes: int


Figures = dict[Test, float]
Results = dict[Test, dict[str, list[float]]]  # by program, for each round


def run(command: list[str]) -> Finished:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as notes:
        start = time.perf_counter()
        try:
            process = subprocess.Popen(command, stdout=output, stderr=notes)
        except OSError as error:
            sys.exit(f"cannot run {command[0]}: {error.strerror}")
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        texts = [os.pread(file.fileno(), file.tell(), 0).decode(errors="replace") for file in (output, notes)]
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{texts[1][-2000:]}")
    return Finished(texts[0], texts[1], seconds, usage.ru_maxrss << 10)


@dataclass(frozen=True)
class Program:
    name: str
    command: list[str]
    flags: list[str]

    def bench(self, *flags: str) -> tuple[list[dict[str, Any]], Finished]:
        repetitions = [] if {"-r", "--repetitions"} & {*self.flags, *flags} else ["-r", "1"]
        command = [*self.command, *self.flags, *flags, *repetitions, "-o", "json"]
        done = run(command)
        # Some builds print notes between the rows.
        starts = [found.end() - 1 for found in re.finditer(r"^ *\{$", done.output, re.MULTILINE)]
        if not starts:
            sys.exit(f"{shlex.join(command)} did not print JSON")
        return [json.JSONDecoder().raw_decode(done.output, start)[0] for start in starts], done

    def speed(self, *flags: str) -> float:
        return median_speed(self.bench(*flags)[0][0])


def median_speed(row: dict[str, Any]) -> float:
    return float(statistics.median(row["samples_ts"]))


def as_flagged(program: Program) -> Figures:
    def test_of(row: dict[str, Any]) -> Test:
        parts = [f"{label}{row[key]}" for label, key in (("pp", "n_prompt"), ("tg", "n_gen")) if row[key]]
        depth = f" @ d{row['n_depth']}" if row.get("n_depth") else ""
        return Test(Path(row["model_filename"]).name, "+".join(parts) + depth)

    rows, _ = program.bench()
    figures = {test_of(row): median_speed(row) for row in rows}
    if len(figures) < len(rows):
        sys.exit("only -m, -p, -n, -pg and -d may have several values; run once for each value of the other flags")
    return figures


def prompt_speed(program: Program, model: Path, *flags: str) -> float:
    flags = ("-m", str(model), "-p", "512", "-n", "0", *flags)
    if program.name != IK:
        return program.speed(*flags)
    # It warms up with one token, so its first prompt pays for touching its buffers.
    repetitions, _ = take_values(program.flags, "-r", "--repetitions")
    [row], _ = program.bench(*flags, "-r", str(int(repetitions[-1]) + 1 if repetitions else 2))
    return float(statistics.median(row["samples_ts"][1:]))


def prefill(program: Program, model: Path) -> Figures:
    return {Test(model.name, "pp512"): prompt_speed(program, model)}


def embed(program: Program, model: Path) -> Figures:
    return {Test(model.name, "embed512"): prompt_speed(program, model, "-embd", "1")}


def decode(program: Program, model: Path) -> Figures:
    profile = ["--profile"] if program.name == WAYRA else []
    [row], done = program.bench("-m", str(model), "-p", "0", "-n", "32", *profile)
    figures = {Test(model.name, "tg32"): median_speed(row)}
    if found := re.search(r"the device reads (\S+) GB/s", done.notes):
        read = row["bytes_per_second"] / row["avg_ts"] * median_speed(row)
        figures[Test(model.name, "tg32", "% of bandwidth")] = read / float(found[1]) / 1e7
    return figures


def depth(program: Program, model: Path) -> Figures:
    flags = ["-n", "0", "-gp", "4096,32"] if program.name == IK else ["-n", "32", "-d", "4096"]
    return {Test(model.name, "tg32 @ d4096"): program.speed("-m", str(model), "-p", "0", *flags)}


def streams(program: Program, model: Path) -> Figures:
    test = Test(model.name, "tg32 @ d16 x8")
    if program.name == WAYRA:
        return {test: program.speed("-m", str(model), "-p", "0", "-n", "32", "-d", "16", "--streams", "8")}
    batched = Path(shutil.which(program.command[0]) or program.command[0]).with_name("llama-batched-bench")
    threads, _ = take_values(program.flags, "-t", "--threads")
    # Its last line can be lost as it exits, so a row of one sequence follows.
    sizes = ["-c", "2048", "-npp", "16", "-ntg", "32", "-npl", "8,1"]
    done = run([str(batched), "-m", str(model), "-ngl", "0", *sizes, *(["-t", threads[0]] if threads else [])])
    found = re.search(r"^\| +16 \| +32 \| +8 \|.*", done.output + done.notes, re.MULTILINE)
    if not found:
        sys.exit(f"{batched} printed no row for 8 sequences")
    return {test: float(found[0].split("|")[-4])}


def launch(program: Program, model: Path) -> Figures:
    cold = ["-w", "0"] if program.name == IK else ["--no-warmup"]
    _, first = program.bench("-m", str(model), "-p", "1", "-n", "0", *cold)
    _, more = program.bench("-m", str(model), "-p", "0", "-n", "8", *cold)
    return {
        Test(model.name, "launch", "ms"): 1000 * first.seconds,
        Test(model.name, "launch + tg8", "ms"): 1000 * more.seconds,
        Test(model.name, "resident", "% of file"): 100 * more.peak_bytes / model.stat().st_size,
    }


ROWS = {row.__name__: row for row in (prefill, decode, depth, streams, launch, embed)}


def take_values(flags: list[str], *names: str) -> tuple[list[str], list[str]]:
    """Returns the values given for a flag, and the other words."""
    values: list[str] = []
    rest: list[str] = []
    words = iter(flags)
    for word in words:
        if word in names:
            values += next(words, "").split(",")
        else:
            rest.append(word)
    return values, rest


def take_turns(programs: list[Program], rounds: int, measure: Callable[[Program], Figures], results: Results) -> None:
    for index in range(rounds):
        # None always runs on another's heat.
        turn: Results = {}
        for program in programs if index % 2 == 0 else reversed(programs):
            for test, value in measure(program).items():
                turn.setdefault(test, {}).setdefault(program.name, []).append(value)
                print(f"round {index + 1}, {program.name}: {test.model} {test.name} {value:.1f}", file=sys.stderr)
        for test, by_name in turn.items():
            for name, values in by_name.items():
                best = max(values) if test.unit in ("t/s", "% of bandwidth") else min(values)
                results.setdefault(test, {}).setdefault(name, []).append(best)


def spread(values: list[float], digits: int) -> str:
    if not values:
        return ""
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(results: Results, peers: list[str]) -> None:
    rows = [["model", "test", "unit", WAYRA, *(title for peer in peers for title in (peer, "ratio"))]]
    for test, values in results.items():
        ours = values.get(WAYRA, [])
        rows.append([*test, spread(ours, 1)])
        for peer in peers:
            theirs = values.get(peer, [])
            ratios = [a / b if test.unit == "t/s" else b / a for a, b in zip(ours, theirs, strict=False)]
            rows[-1] += [spread(theirs, 1), spread(ratios, 2)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")
    print("\nMedians, with the lowest and highest. A ratio is of two runs in one round; above 1, Wayra is better.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--wayra", default=str(Path(__file__).resolve().parents[1] / "build/bin/wayra"))
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--ik-bench", help="ik_llama.cpp's llama-bench, as a second peer")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each program takes (default: 5)")
    parser.add_argument("--rows", type=lambda text: text.split(","), default=[], help="fixed tests, for each model")
    for name, example in (("wayra", "-dev cuda"), ("llama", "-fa 1"), ("ik", "-rtr 1")):
        flag = f"--{name}-flags"
        text = f'for that program alone: {flag}="{example}"; if repeated, the best of each round counts'
        parser.add_argument(flag, type=shlex.split, action="append", help=text)
    parser.add_argument("flags", nargs="+", help="for every program, after --")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not set(options.rows) <= set(ROWS):
        parser.error(f"--rows takes {', '.join(ROWS)}")
    options.models, options.other_flags = take_values(options.flags, "-m", "--model")
    if options.rows and not options.models:
        parser.error("--rows needs -m after --")
    return options


def main() -> None:
    options = parse_options()
    shared = options.other_flags if options.rows else options.flags
    commands = {
        WAYRA: ([options.wayra, "bench"], options.wayra_flags),
        LLAMA: ([options.llama_bench], options.llama_flags),
    }
    if options.ik_bench:
        commands[IK] = ([options.ik_bench], options.ik_flags)
    programs = [
        Program(name, command, [*flags, *shared])
        for name, (command, settings) in commands.items()
        for flags in settings or [[]]
    ]
    results: Results = {}
    if not options.rows:
        take_turns(programs, options.rounds, as_flagged, results)
    for model in options.models:
        for row in options.rows:
            take_turns(programs, options.rounds, partial(ROWS[row], model=Path(model)), results)
    print_table(results, list(commands)[1:])


if __name__ == "__main__":
    main()
