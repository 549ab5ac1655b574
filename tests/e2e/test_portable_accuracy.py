"""A real chat model on each portable device, against the accuracy bound."""

import functools
import json
import os
import re
import shutil

import numpy as np
import pytest
from accuracy import BOUND, SAMPLE_TEXT, make_baseline
from on_runtime import RUNTIMES

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 208  # its second half is scored, and llama-perplexity gives statistics from 100 predictions
GENERATED = 8  # of those, fed as decode steps
SHORT_CONTEXT = 32  # for the drivers that take a second for a few tokens

# A runtime of None is the machine's own GPU.
TARGETS = {
    "pocl": ("pocl", "opencl", 0),
    "intel": ("intel", "opencl", 0),
    "lavapipe": ("lavapipe", "vulkan", 0),
    **{f"sycl{width}": ("emulated", "sycl", width) for width in (16, 32, 64)},
    **{f"{name}_gpu": (None, name, 0) for name in ("opencl", "vulkan", "sycl")},
}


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
        logits = np.fromfile(output, np.float32).reshape(len(tokens) - context // 2, -1).astype(np.float64)
        output.unlink()
        logits -= logits.max(axis=1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))

    return run


@pytest.fixture(scope="module")
def exact(baseline, log_probabilities):
    return functools.cache(lambda context: log_probabilities(baseline.expanded, context, "--device", "cpu"))


@pytest.fixture(params=TARGETS)
def target(request, wayra):
    """The environment and the flags that reach a device, and the context to run on it."""
    runtime, device, width = TARGETS[request.param]
    environment = RUNTIMES[runtime].environment() if runtime else None
    listed = re.search(rf"^{device}0 .*", wayra("devices", env=environment).stdout, re.MULTILINE)
    if not listed or (not runtime and "software" in listed[0]):
        assert not (runtime and os.environ.get("WAYRA_REQUIRE_DRIVERS")), f"{runtime} gives no {device} device"
        pytest.skip(f"there is no such {device} device")
    context = CONTEXT if runtime in (None, "pocl") or os.environ.get("WAYRA_ALL_OPS") else SHORT_CONTEXT
    return environment, ["--device", device, "--subgroup-width", width], context


# The driver plans for one device, so a step that it declined would be an error.
def test_a_chat_model_is_within_the_accuracy_bound(target, baseline, exact, log_probabilities):
    environment, flags, context = target
    steps = ["--cache", "f16", "--decode", GENERATED]
    found = log_probabilities(baseline.quantized, context, *flags, *steps, env=environment)
    divergences = (np.exp(exact(context)) * (exact(context) - found)).sum(axis=1)
    assert divergences[:-GENERATED].mean() <= BOUND * baseline.peer
    assert divergences[-GENERATED:].mean() <= BOUND * baseline.peer
