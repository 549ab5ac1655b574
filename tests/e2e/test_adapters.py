"""LoRA adapters, against llama.cpp and against files with the adapter merged in."""

import shutil
import subprocess

import gguf as gguf_format
import numpy as np
import pytest
from test_models import TEXT, checkpoint  # noqa: F401
from test_placement import EXACT, divergence, gguf  # noqa: F401

RANK, ALPHA = 4, 6.0
JOB = ["-p", TEXT * 8, "-c", 128, "--chunks", 1]


def random_factors(model, seed=0, chosen=lambda name: name != "token_embd.weight"):
    """For each matrix or stack, with the outermost axis first."""
    generator = np.random.default_rng(seed)
    factors = {}
    for tensor in gguf_format.GGUFReader(model).tensors:
        if tensor.data.ndim < 2 or not tensor.name.endswith(".weight") or not chosen(tensor.name):
            continue
        *stack, outputs, inputs = tensor.data.shape
        shapes = [(*stack, RANK, inputs), (*stack, outputs, RANK)]
        if tensor.name == "token_embd.weight":
            shapes = [(outputs, RANK), (inputs, RANK)]
        for part, shape in zip("ab", shapes, strict=True):
            factors[f"{tensor.name}.lora_{part}"] = generator.normal(0, 0.08, shape).astype(np.float32)
    return factors


def write_adapter(path, architecture, tensors, kind="adapter"):
    writer = gguf_format.GGUFWriter(path, architecture)
    writer.add_type(kind)
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", ALPHA)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def architecture_of(model):
    return gguf_format.GGUFReader(model).fields["general.architecture"].contents()


# llama.cpp rounds the input of an F16 factor, which may give a token another expert.
@pytest.mark.skipif(not shutil.which("llama-perplexity"), reason="llama.cpp is not installed")
@pytest.mark.parametrize(("variant", "dtype"), [("llama", np.float16), ("qwen3moe", np.float32)])
def test_llama_cpp_agrees(variant, dtype, gguf, device, wayra, tmp_path):  # noqa: F811
    model = gguf(variant)
    everything = random_factors(model, chosen=lambda _: True)
    attention = {
        name: values.astype(dtype) for name, values in random_factors(model, 1, lambda name: "attn" in name).items()
    }
    first = write_adapter(tmp_path / "first.gguf", architecture_of(model), everything)
    second = write_adapter(tmp_path / "second.gguf", architecture_of(model), attention)
    flags = ["--lora", first, "--lora-scaled", f"{second}:-0.5"]
    base = tmp_path / "base"
    command = ["llama-perplexity", "-m", model, *JOB, "-b", 128, *EXACT, "-fa", "off", "--no-warmup", "--fit", "off"]
    done = subprocess.run(
        [*map(str, [*command, *flags, "--kl-divergence-base", base])], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert divergence(wayra, model, base, *flags, *device) < 1e-4
    assert divergence(wayra, model, base, *flags, *device, "-ngl", 2) < 1e-4
    assert divergence(wayra, model, base, *flags[:2], *device) > 1e-2


# These families split, join or transpose matrices as they load.
@pytest.mark.parametrize("variant", ["phi3_short", "qwen35moe", "qwen3next", "deepseek3", "gemma4_small", "gpt2"])
def test_equals_merged_weights(variant, gguf, wayra, tmp_path):  # noqa: F811
    model = gguf(variant)
    tensors = random_factors(model)
    merged = shutil.copy(model, tmp_path / "merged.gguf")
    for tensor in gguf_format.GGUFReader(merged, "r+").tensors:
        if f"{tensor.name}.lora_a" in tensors:
            tensor.data[...] += ALPHA / RANK * tensors[f"{tensor.name}.lora_b"] @ tensors[f"{tensor.name}.lora_a"]
        elif tensor.name == "blk.0.attn_norm.weight":
            tensor.data[...] *= 1.5
            tensors[tensor.name] = np.array(tensor.data)
    adapter = write_adapter(tmp_path / "adapter.gguf", architecture_of(model), tensors)
    base = tmp_path / "base"
    wayra("perplexity", "-m", merged, *JOB, *EXACT, "-dev", "cpu", "--kl-divergence-base", base)
    assert divergence(wayra, model, base, "-dev", "cpu", "--lora", adapter) < 1e-4
    assert divergence(wayra, model, base, "-dev", "cpu") > 1e-2


def factors_of(name, inputs=256, outputs=256):
    return {
        f"{name}.lora_a": np.ones((RANK, inputs), np.float32),
        f"{name}.lora_b": np.ones((outputs, RANK), np.float32),
    }


@pytest.mark.parametrize(
    ("architecture", "tensors", "kind", "message"),
    [
        ("qwen2", factors_of("blk.0.attn_q.weight"), "adapter", "is for a 'qwen2' model, but this one is a 'llama'"),
        ("llama", factors_of("blk.0.attn_q.weight"), "model", "this is no LoRA adapter"),
        ("llama", factors_of("blk.7.attn_q.weight"), "adapter", "blk.7.attn_q.weight, which the model lacks"),
        ("llama", factors_of("blk.0.attn_q.weight", 128), "adapter", "calls for [256, 4] and [4, 256]"),
        ("llama", {"blk.0.attn_q.weight.lora_a": np.ones((4, 256), np.float32)}, "adapter", "lacks its other factor"),
        ("llama", {"output.weight": np.ones((4, 256), np.float32)}, "adapter", "output.weight is no LoRA factor"),
    ],
)
def test_mismatch_is_named(architecture, tensors, kind, message, gguf, wayra, tmp_path):  # noqa: F811
    adapter = write_adapter(tmp_path / "adapter.gguf", architecture, tensors, kind)
    error = wayra("run", "-m", gguf("llama"), "-p", "The", "-dev", "cpu", "--lora", adapter, status=1).stderr
    assert f"{adapter}: " in error
    assert message in error
