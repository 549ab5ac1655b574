"""Each family's logits against transformers' and llama.cpp's."""

import functools
import json
import shutil
import subprocess

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from conftest import DEVICES
from gguf_layouts import OTHER_LAYOUTS, rewrite_gguf, unsplit_key_value_matrix
from model_variants import LLAMA3, UNLIKE_LLAMA_CPP, VARIANTS, VOCABULARY, YARN, rope
from safetensors.numpy import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

WEIGHTS = "model.safetensors"
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 150)  # into a third page
TEXT = "The wind came down from the mountains in 1887, and nobody in the valley could say why it was so warm. "

# Prefill chunk, tokens fed as decode steps, and the first position whose logits are asked for.
SCHEDULES = [(512, 0, 0), (37, 30, 0), (64, 3, 140)]

ONE_OF_EACH = [
    "qwen3moe",
    "gpt_oss",
    "qwen35moe",
    "gemma2",
    "gemma4_small",
    "gemma4_experts",
    "phi3_window",
    "deepseek3",
]


def write_tokenizer(folder):
    byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=300, initial_alphabet=byte_level.alphabet(), special_tokens=["<|endoftext|>"], show_progress=False
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))


def random_model(variant):
    family, settings = VARIANTS[variant]
    config = transformers.AutoConfig.for_model(family, bos_token_id=0, eos_token_id=0, **settings)
    return randomized(transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))


def randomized(model):
    """Its weights are large enough that attention is sharp, and that every bias and norm matters."""
    generator = torch.Generator().manual_seed(0)
    stored_buffers = [item for item in model.named_buffers() if item[0].endswith(("layer_scalar", "correction_bias"))]
    for name, weight in [*model.named_parameters(), *stored_buffers]:
        is_scale = bool((weight == 1).all())
        weight.data.normal_(float(is_scale), 0.2 if weight.ndim == 1 else 0.08, generator=generator)
        # Gemma 4 leaves it to this norm to scale the scores. gpt-oss clamps only large values.
        if name.endswith("q_norm.weight") and model.config.model_type.startswith("gemma4"):
            weight.data /= 8
        if name.endswith("gate_up_proj_bias"):
            weight.data *= 64
    return model.eval()


def transformers_logits(folder, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    with torch.no_grad():
        return model(torch.tensor(np.array([tokens])), use_cache=False).logits[0].numpy()


def relative_error(actual, expected, quantile=1):
    """Of the worst row, or of the worst in that share of the best."""
    assert actual.shape == expected.shape
    return np.quantile(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1), quantile)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives the folder of a variant, and transformers' logits for TOKENS."""
    torch.set_num_threads(1)

    @functools.cache
    def make(variant, dtype=torch.float32):
        folder = tmp_path_factory.mktemp(variant)
        random_model(variant).to(dtype).save_pretrained(folder, max_shard_size="3MB" if variant == "qwen2" else "1GB")
        write_tokenizer(folder)
        return folder, transformers_logits(folder, TOKENS)

    return make


@pytest.fixture
def logits(wayra, tmp_path):
    def run(model, tokens, device=DEVICES["reference"], cache="f32", schedule=SCHEDULES[0]):
        chunk, decode, first = schedule
        output = tmp_path / "logits.f32"
        data = ["--model", model, "--tokens", ",".join(map(str, tokens)), "--output", output]
        steps = ["--cache", cache, "--chunk", chunk, "--decode", decode, "--first-output", first]
        wayra(*data, *steps, *device, program="logits_driver")
        return np.fromfile(output, np.float32).reshape(len(tokens) - first, -1)

    return run


@pytest.fixture
def edited(checkpoint, tmp_path):
    """Copies a variant, with its config.json changed and some keys taken out."""

    def edit(variant, changes, without=()):
        folder = shutil.copytree(checkpoint(variant)[0], tmp_path / variant)
        config = json.loads((folder / "config.json").read_text())
        kept = {key: value for key, value in config.items() if key not in without}
        (folder / "config.json").write_text(json.dumps(kept | changes))
        return folder

    return edit


@pytest.mark.parametrize("variant", VARIANTS)
def test_f32_logits_match_transformers(variant, device, checkpoint, logits):
    folder, expected = checkpoint(variant)
    for schedule in SCHEDULES:
        actual = logits(folder, TOKENS, device, schedule=schedule)
        assert relative_error(actual, expected[schedule[2] :]) < 1e-4, schedule


# F16 keeps 11 bits and BF16 8, and a back end may round activations to either.
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-2), ("float16", 5e-2), ("bfloat16", 5e-2)])
@pytest.mark.parametrize("variant", ["llama3", "mistral_window", "qwen2", "qwen3", "gpt2"])
def test_16_bit_logits_match_transformers(variant, dtype, tolerance, device, checkpoint, logits):
    folder, expected = checkpoint(variant, getattr(torch, dtype))
    for schedule in SCHEDULES[1:]:
        actual = logits(folder, TOKENS, device, "f16", schedule)
        assert relative_error(actual, expected[schedule[2] :]) < tolerance, schedule


@pytest.mark.parametrize("variant", ONE_OF_EACH)
def test_16_bit_logits_of_later_families(variant, device, checkpoint, logits):
    """Rounding may give a token another expert where two are nearly tied, so the worst rows are left out."""
    folder, expected = checkpoint(variant, torch.bfloat16)
    assert relative_error(logits(folder, TOKENS, device, "f16", SCHEDULES[1]), expected, 0.85) < 5e-2


@pytest.mark.parametrize("cache", ["f32", "f16"])
@pytest.mark.parametrize("variant", ["llama3", "qwen3", "gpt2"])
def test_chunks_do_not_change_bits(variant, cache, device, checkpoint, logits):
    """Not even chunks that need no logits, whose last layer only fills the cache."""
    folder, _ = checkpoint(variant, torch.bfloat16)
    whole, chunked = (logits(folder, TOKENS, [*device, "--deterministic"], cache, (size, 0, 140)) for size in (512, 37))
    assert np.array_equal(whole, chunked)


@pytest.fixture(scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"])
def real_model(request, hub_model):
    folder = hub_model(request.param)
    tokens = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT * 3).ids
    return folder, tokens, transformers_logits(folder, tokens)


# On x86, `cpu` multiplies a prompt with 16-bit weights as 16-bit integers. That stays below one rounding to BF16.
@pytest.mark.parametrize(("name", "tolerance"), [("reference", 1e-4), ("cpu", 2**-8)])
def test_real_logits_match_transformers(name, tolerance, real_model, logits):
    folder, tokens, expected = real_model
    assert relative_error(logits(folder, tokens, DEVICES[name], schedule=(50, 3, 0)), expected) < tolerance


def test_real_logits_in_f32_on_the_cpu(real_model, logits, wayra, tmp_path):
    folder, tokens, expected = real_model
    wayra("quantize", folder, tmp_path / "f32.gguf", "F32")
    assert relative_error(logits(tmp_path / "f32.gguf", tokens, DEVICES["cpu"], schedule=(50, 3, 0)), expected) < 1e-4


@pytest.mark.parametrize(
    ("variant", "scaling"),
    [
        ("llama3", {"rope_type": "llama3", **LLAMA3}),
        ("linear", {"type": "linear", "factor": 4.0}),
        ("qwen3", {"type": "yarn", **YARN}),
        ("qwen2", None),
    ],
)
def test_older_spelling_of_rope(variant, scaling, checkpoint, edited, logits):
    theta = VARIANTS[variant][1]["rope_parameters"]["rope_theta"]
    folder = edited(variant, {"rope_scaling": scaling, "rope_theta": int(theta)}, without=["rope_parameters"])
    assert relative_error(logits(folder, TOKENS), checkpoint(variant)[1]) < 1e-4


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ("llama", {"model_type": "mamba"}, "'mamba' is not implemented; these are: bert, deepseek_v2, deepseek_v3"),
        ("llama", {"hidden_act": "relu"}, "sets hidden_act to 'relu'"),
        ("llama", {"quantization_config": {"quant_method": "awq"}}, "sets quantization_config"),
        ("llama", rope("dynamic", factor=2.0), "sets rope_parameters.rope_type to 'dynamic'"),
        ("llama", rope("linear"), "lacks rope_parameters.factor"),
        ("llama", rope("default", partial_rotary_factor=0.5), "partial_rotary_factor"),
        ("llama", {"num_hidden_layers": 0}, "num_hidden_layers in config.json must be above 0"),
        ("llama", {"num_hidden_layers": 10**12}, "num_hidden_layers in config.json is 1000000000000"),
        ("llama", {"num_hidden_layers": 3}, "blk.2.attn_norm.weight is missing"),
        ("llama", {"num_hidden_layers": 1}, "blk.1.attn_k.weight (and 8 more) has no place"),
        ("llama", {"hidden_size": "256"}, "hidden_size in config.json is '256'"),
        ("llama", {"head_dim": 48}, "does not hold heads of 48"),
        ("llama", {"intermediate_size": 100}, "ffn_gate.weight has the shape [256, 352]"),
        ("llama3", {"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ("qwen3", {"model_type": "qwen2"}, "attn_k_norm.weight (and 3 more) has no place"),
        ("qwen2_window", {"layer_types": ["full_attention", "sliding_attention"]}, "sets use_sliding_window"),
        ("qwen3moe", {"num_experts_per_tok": 9}, "qwen3moe.expert_used_count is 9, but must be from 1 to 8"),
        ("qwen3moe", {"moe_intermediate_size": 32}, "ffn_gate_exps.weight has the shape [128, 64, 8]"),
        ("gpt_oss", {"swiglu_limit": 10}, "sets swiglu_limit"),
        ("gpt_oss", {"intermediate_size": 64}, "but config.json calls for 128 along axis"),
        ("gpt_oss", {"intermediate_size": 128}, "does not hold the parts"),
        ("qwen35", {"layer_types": ["mamba"] * 4}, "sets layer_types"),
        ("qwen35", {"linear_num_key_heads": 3}, "does not fit 3 key heads"),
        ("gemma2", {"hidden_activation": "relu"}, "sets hidden_activation"),
        ("gemma3", {"layer_types": ["full_attention"]}, "gives 1 layer_types for 6 layers"),
        ("gemma4_small", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention in config.json is 'all'"),
        ("gemma4_small", {"num_kv_shared_layers": 3, "use_double_wide_mlp": False}, "no earlier layer has one"),
        ("gemma4_small", {"per_layer_config": {"2": {"sliding_window": 9}}}, "sets per_layer_config.2.sliding_window"),
        ("phi3_long", rope("longrope", long_factor=[1], short_factor=[1]), "rope_factors_long.weight has the shape"),
        ("deepseek3", {"rope_interleave": False}, "sets rope_interleave"),
        ("deepseek3", {"n_group": 5}, "does not divide the 16 experts"),
        ("gpt2", {"activation_function": "gelu"}, "sets activation_function"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "sets scale_attn_by_inverse_layer_idx"),
    ],
)
def test_refused_config(variant, changes, message, edited, wayra, tmp_path):
    folder = edited(variant, changes)
    error = wayra("quantize", folder, tmp_path / "model.gguf", "F32", status=1).stderr
    assert str(folder) in error
    assert message in error


def llama_cpp_log_probabilities(model, folder, context):
    """Gives the tokens of a text, and llama.cpp's log probabilities after each in the second half but the last."""
    (folder / "text").write_text(TEXT * 8)
    saved = folder / "saved"
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", "1", "--no-warmup", "--fit", "off"]
    job = ["-m", model, "-f", folder / "text", "-c", str(context), "-b", str(context), "--chunks", "1"]
    done = subprocess.run(
        ["llama-perplexity", *job, *exact, "--kl-divergence-base", saved], capture_output=True, check=False
    )
    assert done.returncode == 0, done.stderr
    # A header of 20 bytes and the tokens; then for each row a scale, an offset and a 16-bit code for each token.
    row = np.dtype([("scale", "<f4"), ("offset", "<f4"), ("codes", "<u2", VOCABULARY)])
    rows = np.fromfile(saved, row, offset=20 + 4 * context)
    return np.fromfile(saved, "<i4", context, offset=20), rows["scale"][:, None] * rows["codes"] + rows["offset"][
        :, None
    ]


@pytest.mark.skipif(not shutil.which("llama-perplexity"), reason="llama.cpp is not installed")
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in UNLIKE_LLAMA_CPP])
def test_llama_cpp_agrees_on_converted_file(variant, checkpoint, logits, wayra, tmp_path):
    converted = tmp_path / "model.gguf"
    wayra("quantize", checkpoint(variant)[0], converted, "F32")
    tokens, expected = llama_cpp_log_probabilities(converted, tmp_path, 128)
    actual = torch.log_softmax(torch.tensor(logits(converted, tokens)[64:-1]), dim=1).numpy()
    # llama.cpp takes GELU from a table of F16 values.
    tolerance = 1e-2 if variant.startswith(("gpt2", "gemma")) else 1e-3
    assert np.abs(actual - expected).max() < tolerance


@pytest.mark.parametrize(
    ("variant", "outer_type", "prefixes", "left_out"),
    [
        ("gemma3", "gemma3", {"model.": "language_model.model."}, ["head_dim", "layer_types", "tie_word_embeddings"]),
        ("gemma4_experts", "gemma4", {"model.": "model.language_model."}, ["per_layer_config"]),
        ("qwen35moe", "qwen3_5_moe", {"model.": "model.language_model."}, ["layer_types", "partial_rotary_factor"]),
        ("ministral3", "mistral3", {"": "language_model."}, []),
    ],
)
def test_text_part_of_a_larger_model(variant, outer_type, prefixes, left_out, checkpoint, edited, logits):
    """With keys left to their defaults, or in their older spelling, as in the published checkpoints."""
    folder = edited(variant, {"global_head_dim": 512, "num_global_key_value_heads": 1}, left_out)
    inner = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({"model_type": outer_type, "text_config": inner}))
    [(old, new)] = prefixes.items()
    stored = {name.replace("language_model.", ""): value for name, value in load_file(folder / WEIGHTS).items()}
    tensors = {new + name[len(old) :] if name.startswith(old) else name: value for name, value in stored.items()}
    others = {name: np.ones(4, np.float32) for name in ["model.vision_tower.norm.weight", "mtp.norm.weight"]}
    save_file(tensors | others, folder / WEIGHTS)
    assert relative_error(logits(folder, TOKENS, DEVICES["cpu"]), checkpoint(variant)[1]) < 1e-4


def test_mxfp4_checkpoint(edited, logits):
    folder = edited("gpt_oss", {})
    tensors, packed = load_file(folder / WEIGHTS), {}
    random = np.random.default_rng(0)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors[name].shape
        packed[f"{name}_blocks"] = random.integers(0, 256, (experts, outputs, inputs // 32, 16), np.uint8)
        packed[f"{name}_scales"] = random.integers(120, 124, (experts, outputs, inputs // 32), np.uint8)
        parts = (torch.tensor(packed[f"{name}_{part}"]) for part in ("blocks", "scales"))
        tensors[name] = convert_moe_packed_tensors(*parts, dtype=torch.float32).contiguous().numpy()
    save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    expected = transformers_logits(folder, TOKENS)

    save_file({name: value for name, value in tensors.items() if not name.endswith("_proj")} | packed, folder / WEIGHTS)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "mxfp4"}}))
    assert relative_error(logits(folder, TOKENS), expected) < 1e-4


@pytest.mark.parametrize("variant", ONE_OF_EACH)
def test_quantized_file(variant, device, checkpoint, logits, wayra, tmp_path):
    """Loading splits, joins and reorders rows of blocks."""
    folder, expected = checkpoint(variant)
    wayra("quantize", folder, tmp_path / "model.gguf", "Q8_0")
    assert relative_error(logits(tmp_path / "model.gguf", TOKENS, device, "f16", SCHEDULES[1]), expected, 0.5) < 0.1


def test_quantized_unsplit_key_value_matrix(checkpoint, logits, wayra, tmp_path):
    folder, expected = checkpoint("deepseek_lite")
    wayra("quantize", folder, tmp_path / "usual.gguf", "F32")
    rewrite_gguf(tmp_path / "usual.gguf", tmp_path / "old.gguf", unsplit_key_value_matrix)
    wayra("quantize", tmp_path / "old.gguf", tmp_path / "model.gguf", "Q8_0")
    assert relative_error(logits(tmp_path / "model.gguf", TOKENS, DEVICES["cpu"]), expected, 0.5) < 0.1


@pytest.mark.parametrize(("variant", "rewrite"), OTHER_LAYOUTS)
def test_other_gguf_layouts(variant, rewrite, checkpoint, logits, wayra, tmp_path):
    folder, expected = checkpoint(variant)
    wayra("quantize", folder, tmp_path / "usual.gguf", "F32")
    rewrite_gguf(tmp_path / "usual.gguf", tmp_path / "other.gguf", rewrite)
    assert relative_error(logits(tmp_path / "other.gguf", TOKENS, DEVICES["cpu"]), expected) < 1e-4
