"""A GPU decodes small and expert models at the pace of its launches, so each family's steps are counted."""

import re
from dataclasses import replace

import pytest
from synthetic_families import MODELS, shortened, write

# The steps of one token through 4 layers, or 6 or 18 of Gemma 4, and then those outside the layers.
STEPS = {
    "mixtral-8x7b": 4 * 4 + 4,
    "gpt-oss-20b": 4 * 4 + 4,
    "qwen35-9b": 3 * 5 + 7 + 4,
    "qwen35-35b-a3b": 3 * 10 + 12 + 4,
    "qwen3next-80b-a3b": 3 * 10 + 12 + 4,
    "gemma2-9b": 4 * 7 + 6,
    "gemma3-12b": 4 * 7 + 5,
    "gemma4-e4b": 12 * 13 + 6 * 14 + 10,
    "gemma4-26b-a4b": 6 * 17 + 6,
    "gemma4-31b": 6 * 8 + 6,
    "phi3-mini": 4 * 5 + 4,
    "phi4-14b": 4 * 5 + 4,
    "ministral3-8b": 4 * 5 + 4,
    "granite-8b": 4 * 5 + 5,
    "deepseek-v2-lite": 13 + 3 * 18 + 4,
}

# Where CUDA's extras make them fewer.
STEPS_ON_CUDA = {
    "qwen35-9b": 3 * 5 + 6 + 4,
    "qwen35-35b-a3b": 3 * 7 + 8 + 4,
    "qwen3next-80b-a3b": 3 * 7 + 8 + 4,
    "gemma4-e4b": 18 * 11 + 10,
    "gemma4-26b-a4b": 6 * 9 + 6,
    "gemma4-31b": 6 * 7 + 6,
    "deepseek-v2-lite": 7 + 3 * 8 + 4,
}


def count_steps(name, flags, wayra, folder):
    model = MODELS[name]
    heads = {"heads": 2, "kv_heads": 2}
    shape = replace(model.shape, width=256, ffn=256, vocab=512, experts=min(model.shape.experts, 10), **heads)
    model = replace(model, shape=shape, expert_ffn=32, shared_ffn=model.shared_ffn and 64)
    model = replace(model, full_kv_heads=model.full_kv_heads and 1)
    write(folder / "model.gguf", shortened(model, 18 if model.borrowers else max(model.period, 4)), seed=0)
    done = wayra("bench", "-m", folder / "model.gguf", "-p", 0, "-n", 1, "-r", 1, *flags, "--profile")
    return int(re.search(r"(\d+) .* total", done.stdout + done.stderr)[1])


@pytest.mark.parametrize("name", MODELS)
def test_steps_of_a_token(name, wayra, tmp_path):
    assert count_steps(name, ["-dev", "cpu"], wayra, tmp_path) == STEPS[name]


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("name", STEPS_ON_CUDA)
def test_steps_with_extras(name, device, wayra, tmp_path):
    assert count_steps(name, device, wayra, tmp_path) == STEPS_ON_CUDA[name]
