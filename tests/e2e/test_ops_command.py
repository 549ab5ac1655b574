"""`wayra ops`, the page that it keeps current, and the example of the library."""

import re
import subprocess
from pathlib import Path

import op_table
import pytest

ROOT = Path(__file__).resolve().parents[2]


def counts(done):
    return [
        int(n)
        for n in re.fullmatch(r"(\d+) passed, (\d+) failed, (\d+) skipped", done.stdout.splitlines()[-1]).groups()
    ]


def test_shards_add_up(wayra):
    flags = ["ops", "test", "-dev", "cpu", "-t", 1, "-o", "tri,ROPE"]
    passed, failed, skipped = counts(wayra(*flags))
    assert (passed > 40, failed, skipped) == (True, 0, 0)
    assert sum(counts(wayra(*flags, "--shard", f"{i}/3"))[0] for i in (1, 2, 3)) == passed


def test_a_seed_changes_the_random_cases(wayra):
    first, second = (wayra("ops", "test", "-dev", "cpu", "-o", "TRI", "-v", "--seed", seed).stderr for seed in (1, 2))
    assert first != second


def test_running_nothing_is_a_failure(wayra):
    assert counts(wayra("ops", "test", "-dev", "cpu", "-p", "no such case", status=1)) == [0, 0, 0]
    assert "nothing for the op CONV_3D" in wayra("ops", "test", "-o", "CONV_3D", status=1).stderr


@pytest.mark.parametrize("flags", [[], ["time"], ["test", "--shard", "0/2"], ["test", "--shard", "3/2"]])
def test_wrong_usage(wayra, flags):
    wayra("ops", *flags, status=2)


def test_perf_gives_a_share_of_memcpy(wayra):
    text = wayra("ops", "perf", "-dev", "cpu", "-t", 1, "-p", "baseline", "--shrink", 256).stdout
    assert "memcpy moves" in text
    assert len(re.findall(r"baseline .* \d+%$", text, re.MULTILINE)) == 9


def test_the_table_of_ops_is_current(wayra):
    page = op_table.PAGE.read_text()
    assert page == op_table.updated(page, wayra("ops", "support").stdout), (
        "run: wayra ops support | scripts/op_table.py"
    )


def test_the_example_builds_from_the_public_headers_alone(bin_dir, tmp_path):
    lib = bin_dir.resolve().parent / "lib"
    flags = ["-std=c++20", "-I", ROOT / "include", "-L", lib, f"-Wl,-rpath,{lib}", "-lwayra"]
    subprocess.run(["c++", ROOT / "examples" / "classify.cpp", *flags, "-o", tmp_path / "classify"], check=True)
    text = subprocess.run([tmp_path / "classify"], capture_output=True, text=True, check=True).stdout
    assert text == "input 0: class 3, probability 0.81\ninput 1: class 1, probability 0.81\n"
    failed = subprocess.run([tmp_path / "classify", "tpu"], capture_output=True, text=True, check=False)
    assert (failed.returncode, "unknown device 'tpu'" in failed.stderr) == (1, True)
