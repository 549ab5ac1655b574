#!/usr/bin/env python3
"""Time generation through the C API and through Python, beside `wayra bench`.

Run it with a Python that has the package. The three take turns, each in a new process. A reply is streamed, and timed
from the call to its return, with its prompt of one letter. The model has the context that it gets by default.

    api_speed.py -m model.gguf
    api_speed.py -m small.gguf -dev cpu -t 2 -n 32
"""

import argparse
import json
import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import wayra

PROMPT = "a"


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def through_bench(flags: argparse.Namespace) -> list[float]:
    device = ["-dev", flags.device] if flags.device else []
    test = ["-p", 0, "-n", flags.tokens, "-r", flags.replies, "-t", flags.threads, "-o", "json"]
    (result,) = json.loads(output_of(flags.bin / "wayra", "bench", "-m", flags.model, *device, *test))
    return list(result["samples_ts"])


def through_c(flags: argparse.Namespace) -> list[float]:
    arguments = [flags.model, flags.device, flags.threads, PROMPT, flags.tokens, flags.replies]
    return [float(line) for line in output_of(flags.bin / "c_api_speed", *arguments).split()]


def in_python(flags: argparse.Namespace) -> list[float]:
    model = wayra.Model(flags.model, device=flags.device, threads=flags.threads or None)
    speeds = []
    for _ in range(flags.replies):
        start = time.perf_counter()
        stream = model.generate(PROMPT, stream=True, max_tokens=flags.tokens, temperature=0)
        for _piece in stream:
            pass
        speeds.append(stream.result().generated_tokens / (time.perf_counter() - start))
    return speeds


def through_python(flags: argparse.Namespace) -> list[float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(in_python, [flags])


WAYS: dict[str, Callable[[argparse.Namespace], list[float]]] = {
    "`wayra bench`": through_bench,
    "C": through_c,
    "Python": through_python,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", "--model", type=Path, required=True)
    parser.add_argument("-dev", "--device", default="", help="by default the fastest")
    parser.add_argument("-t", "--threads", type=int, default=0, help="by default one for each core")
    parser.add_argument("-n", "--tokens", type=int, default=128)
    parser.add_argument("-r", "--replies", type=int, default=5, help="in each process; the first only warms up")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--bin", type=Path, default=Path(__file__).resolve().parents[1] / "build" / "bin")
    flags = parser.parse_args()
    if flags.replies < 2 or flags.rounds < 1:
        parser.error("it takes two replies and one round at least")

    speeds: dict[str, list[float]] = {name: [] for name in WAYS}
    for _ in range(flags.rounds):
        for name, measure in WAYS.items():
            speeds[name] += measure(flags)[1:]
    baseline = statistics.median(speeds["`wayra bench`"])
    print("| through | median tokens/s | range | of `wayra bench` |\n|---|--:|--:|--:|")
    for name, samples in speeds.items():
        median = statistics.median(samples)
        print(f"| {name} | {median:.2f} | {min(samples):.2f} to {max(samples):.2f} | {median / baseline:.1%} |")


if __name__ == "__main__":
    main()
