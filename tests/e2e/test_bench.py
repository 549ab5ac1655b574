"""wayra bench: what it runs and prints, never how fast."""

import csv
import json
import statistics

import pytest


@pytest.fixture(scope="module")
def bench(wayra, converted):
    model = converted("HuggingFaceTB/SmolLM2-135M-Instruct", "Q8_0")
    return lambda *flags, **options: wayra("bench", "-m", model, *flags, **options)


def test_json_has_a_row_for_each_combination(bench):
    done = bench("-p", "0,3", "-n", 2, "-pg", "2,1", "-d", "0,5", "--streams", "1-2", "-r", 2, "-t", 1, "-o", "json")
    rows = json.loads(done.stdout)
    tests = [(row["n_streams"], row["n_depth"], row["n_prompt"], row["n_gen"]) for row in rows]
    assert tests == [(s, d, p, n) for s in (1, 2) for d in (0, 5) for p, n in ((3, 0), (0, 2), (2, 1))]
    for row in rows:
        tokens = (row["n_prompt"] + row["n_gen"]) * row["n_streams"]
        speeds = [tokens / nanoseconds * 1e9 for nanoseconds in row["samples_ns"]]
        assert row["avg_ts"] == pytest.approx(statistics.mean(speeds), rel=1e-4)
        assert row["stddev_ts"] == pytest.approx(statistics.stdev(row["samples_ts"]))
        assert row["n_threads"] == 1
    assert "loaded in" in done.stderr
    assert ("device memory" in done.stderr) == rows[0]["devices"].startswith("cuda")


def test_a_decode_step_reads_the_model_once_for_all_streams(bench):
    done = bench("-p", 0, "-n", 3, "--streams", "1-4*4", "-r", 1, "-fa", 1, "-ngl", 99, "-o", "csv")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert [row["n_streams"] for row in rows] == ["1", "4"]
    for row in rows:
        read = float(row["bytes_per_second"]) * int(row["avg_ns"]) / 1e9
        assert read == pytest.approx(3 * int(row["model_size"]), rel=0.02)


def test_the_table_and_the_profile(bench):
    table, profile = bench("-p", 0, "-n", 2, "-d", 4, "-r", 1, "--profile").stdout.split("\n\n")
    assert "tg2 @ d4" in table.splitlines()[2]
    *steps, total = [line.split() for line in profile.splitlines()[2:]]
    assert sum(int(step[0]) for step in steps) == int(total[0])
    assert [step[0] for step in steps if "SAMPLE" in step] == ["2"]


@pytest.mark.parametrize(
    "flags", ["-p 0 -n 0", "-p 1-x", "-p 8-4", "-n 0-8*2", "--streams 0", "-pg 1", "-o xml", "-r 0"]
)
def test_wrong_usage(bench, flags):
    assert bench(*flags.split(), status=2).stdout == ""
