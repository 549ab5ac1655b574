"""Whole models on each portable device: a real one against the accuracy bound, and each family against transformers."""

import functools
import json
import os
import re
import shutil

import numpy as np
import pytest
from accuracy import BOUND, SAMPLE_TEXT, make_baseline
from model_variants import VARIANTS
from software_gpus import GPUS, Gpu
from test_models import ONE_OF_EACH, TOKENS, checkpoint, logits, relative_error  # noqa: F401

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 208  # its second half is scored, and llama-perplexity gives statistics from 100 predictions
GENERATED = 8  # of those, fed as decode steps
SHORT_CONTEXT = 32  # for the drivers that take a second for a few tokens

TARGETS = {
    **GPUS,
    "intel": Gpu("intel", "opencl"),
    "small_buffers": Gpu("pocl", "opencl", limits=f"BUFFER_BYTES={24 << 20}"),  # the embeddings take 29 MiB
}
HARDWARE = ["opencl", "vulkan", "sycl"]


@pytest.fixture(scope="module")
def baseline(bin_dir, converted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("baseline")
    yield make_baseline(bin_dir / "wayra", converted(CHAT, "F32"), "Q4_0", SAMPLE_TEXT, folder, CONTEXT, 1, 1)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def log_probabilities(wayra, baseline, tmp_path_factory):
    """Of the predictions that llama-perplexity scores."""
    text = json.loads(wayra("tokenize", "-m", baseline.quantized, "-f", SAMPLE_TEXT, "--ids").stdout)
    output = tmp_path_factory.mktemp("logits") / "logits.f32"

    def run(model, context, *flags, env=None):
        tokens = text[: context - 1]
        data = ["--model", model, "--tokens", ",".join(map(str, tokens)), "--output", output]
        wayra(*data, "--first-output", context // 2, "--threads", 1, *flags, program="logits_driver", env=env)
        found = np.fromfile(output, np.float32).reshape(len(tokens) - context // 2, -1).astype(np.float64)
        output.unlink()
        found -= found.max(axis=1, keepdims=True)
        return found - np.log(np.exp(found).sum(axis=1, keepdims=True))

    return run


@pytest.fixture(scope="module")
def exact(baseline, log_probabilities):
    return functools.cache(lambda context: log_probabilities(baseline.expanded, context, "--device", "cpu"))


@pytest.fixture(params=[*TARGETS, *HARDWARE])
def target(request, wayra, bin_dir):
    """The environment and the flags that reach a device, and the context to run on it."""
    if gpu := TARGETS.get(request.param):
        gpu.need(bin_dir)
        is_whole = request.param == "pocl" or os.environ.get("WAYRA_ALL_OPS")
        return gpu.environment(bin_dir), gpu.flags(), CONTEXT if is_whole else SHORT_CONTEXT
    listed = re.search(rf"^{request.param}0 .*", wayra("devices").stdout, re.MULTILINE)
    if not listed or "software" in listed[0]:
        pytest.skip(f"there is no {request.param} GPU")
    return None, ["--device", request.param], CONTEXT


# The driver plans for one device, so a step that it declined would be an error.
def test_a_chat_model_is_within_the_accuracy_bound(target, baseline, exact, log_probabilities):
    environment, flags, context = target
    steps = ["--cache", "f16", "--decode", GENERATED]
    found = log_probabilities(baseline.quantized, context, *flags, *steps, env=environment)
    divergences = (np.exp(exact(context)) * (exact(context) - found)).sum(axis=1)
    assert divergences[:-GENERATED].mean() <= BOUND * baseline.peer
    assert divergences[-GENERATED:].mean() <= BOUND * baseline.peer


# SYCL's runtime keeps no compiled kernels, so each family takes one of its widths.
@pytest.mark.parametrize("name", ["pocl", "least", "lavapipe", "sycl"])
@pytest.mark.parametrize("variant", VARIANTS if os.environ.get("WAYRA_ALL_OPS") else ONE_OF_EACH)
def test_each_family_matches_transformers(variant, name, checkpoint, logits, bin_dir, monkeypatch):  # noqa: F811
    gpu = GPUS[name if name != "sycl" else f"sycl{16 << sum(variant.encode()) % 3}"]
    gpu.need(bin_dir)
    folder, expected = checkpoint(variant)
    for variable, value in gpu.environment(bin_dir).items():
        monkeypatch.setenv(variable, value)
    assert relative_error(logits(folder, TOKENS, gpu.flags(), schedule=(80, 3, 130)), expected[130:]) < 1e-4
