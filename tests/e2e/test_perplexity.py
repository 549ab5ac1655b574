"""wayra perplexity against llama-perplexity, and the accuracy bound."""

import re
import struct

import pytest
from accuracy import BOUND, PEER, SAMPLE_TEXT, divergences, mean_divergence, run

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLAIN = "distilbert/distilgpt2"
TEXT = ["-f", SAMPLE_TEXT, "-c", 104, "--chunks", 2]  # llama-perplexity gives statistics from 100 predictions


def statistics(output):
    """The figures of each line after the table, by the line's name."""
    lines = (line.split(":", 1) for line in output[output.index("======") :].splitlines() if ": " in line)
    return {name: [float(word) for word in re.findall(r"-?\d+\.\d+", figures)] for name, figures in lines}


@pytest.fixture(scope="module")
def floats(converted):
    return converted(PLAIN, "F32")


@pytest.fixture(scope="module")
def ours(wayra, floats, tmp_path_factory):
    logits = tmp_path_factory.mktemp("ours") / "logits"
    return logits, wayra("perplexity", "-m", floats, *TEXT, "--kl-divergence-base", logits).stdout


def test_perplexity_and_saved_logits_equal_llama_cpp(wayra, floats, ours, tmp_path):
    logits = tmp_path / "logits"
    output = run("llama-perplexity", "-m", floats, *TEXT, "--no-warmup", "--kl-divergence-base", logits)
    for pattern in (r"\[\d\](\d+\.\d+),", r"Final estimate: PPL = (\S+)", r"\+/- (\S+)"):
        expected = [float(figure) for figure in re.findall(pattern, output)]
        assert expected
        assert [float(figure) for figure in re.findall(pattern, ours[1])] == pytest.approx(expected, rel=2e-3)
    header = 20 + 4 * 208
    assert logits.stat().st_size == ours[0].stat().st_size
    assert logits.read_bytes()[:header] == ours[0].read_bytes()[:header]
    done = wayra("perplexity", "-m", floats, "--kl-divergence", "--kl-divergence-base", logits)
    assert abs(mean_divergence(done.stdout)) < 1e-4


def test_llama_cpp_reads_our_logits_and_gives_our_statistics(wayra, converted, floats, tmp_path):
    logits = tmp_path / "logits"
    wayra("perplexity", "-m", converted(PLAIN, "Q4_0"), *TEXT, "--kl-divergence-base", logits)
    compare = ["-m", floats, "-c", 104, "--kl-divergence", "--kl-divergence-base", logits]
    expected = statistics(run("llama-perplexity", "--no-warmup", *compare))
    found = statistics(wayra("perplexity", *compare).stdout)
    assert len(found) == 34
    for name, figures in found.items():
        assert figures == pytest.approx(expected[name], rel=0.02, abs=0.05 if "Δp" in name else 1e-3), name


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-10], "cut off"),
        (lambda data: b"GGUF" + data[4:], "not a file of logits"),
        (lambda data: data[:8] + struct.pack("<3i", 2**31 - 1, 2**31 - 1, 2**31 - 1) + data[20:], "cut off"),
        (lambda data: data[:20] + struct.pack("<i", -1) + data[24:], "token -1"),
        (lambda data: data[:12] + struct.pack("<i", 50256) + data[16:], "vocabulary of 50256"),
    ],
)
def test_damaged_base_logits_are_named(wayra, floats, ours, tmp_path, damage, words):
    path = tmp_path / "logits"
    path.write_bytes(damage(ours[0].read_bytes()))
    assert words in wayra("perplexity", "-m", floats, "--kl-divergence", "--kl-divergence-base", path, status=1).stderr


def test_what_cannot_be_scored_is_named(wayra, floats):
    assert "too few" in wayra("perplexity", "-m", floats, "-p", "A short text.", status=1).stderr
    assert "-f or -p" in wayra("perplexity", "-m", floats, status=2).stderr
    assert "--hellaswag" in wayra("perplexity", "-m", floats, *TEXT, "--hellaswag", status=2).stderr


# SmolLM2's rows of 576 hold no whole K blocks, so distilgpt2 covers those formats.
@pytest.mark.parametrize(("name", "mix"), [(CHAT, "Q4_0"), (PLAIN, "Q4_K_M")])
def test_the_accuracy_bound(bin_dir, converted, name, mix):
    found = divergences(bin_dir / "wayra", converted(name, "F32"), mix, SAMPLE_TEXT, ["cpu"], 104, chunks=2, threads=1)
    assert found["cpu"] <= BOUND * found[PEER]
