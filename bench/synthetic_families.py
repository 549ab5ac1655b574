#!/usr/bin/env python3
"""Write a GGUF file of a published size of each later family, with random weights, for timing.

The types follow Q4_K_M; gpt-oss has MXFP4 experts and Q8_0 elsewhere, as it is distributed.

    synthetic_families.py gemma3-12b out.gguf [--layers N] [--seed S]
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import synthetic_gguf
from synthetic_gguf import FORMATS, Format, Shape, Tensor


@dataclass(frozen=True)
class Model:
    shape: Shape
    expert_ffn: int = 0
    shared_ffn: int = 0
    period: int = 1  # the last layer of so many has full attention
    borrowers: int = 0  # Gemma 4's last layers, which have no cache of their own
    block_input: int = 0  # Gemma 4's embedding for each layer
    full_kv_heads: int = 0  # in Gemma 4's full layers, if their keys serve as values
    settings: dict[str, object] = field(default_factory=dict)

    def is_full(self, layer: int) -> bool:
        return (layer + 1) % self.period == 0

    def kv_heads(self, layer: int) -> int:
        return self.full_kv_heads if self.full_kv_heads and self.is_full(layer) else self.shape.kv_heads


def window(size: int) -> dict[str, object]:
    return {"attention.sliding_window": size}


def yarn(factor: float, context: int) -> dict[str, object]:
    return {"rope.scaling.type": "yarn", "rope.scaling.factor": factor, "rope.scaling.original_context_length": context}


DELTA_HEADS, DELTA_KEY_HEADS, DELTA_SIZE, TAPS = 32, 16, 128, 4
HYBRID: dict[str, object] = {
    "ssm.conv_kernel": TAPS,
    "ssm.state_size": DELTA_SIZE,
    "ssm.group_count": DELTA_KEY_HEADS,
    "ssm.time_step_rank": DELTA_HEADS,
    "ssm.inner_size": DELTA_HEADS * DELTA_SIZE,
    "rope.dimension_count": 64,
}
QWEN35 = HYBRID | {"rope.dimension_sections": [11, 11, 10, 0]}
LATENT, TURNED = 512, 64
DEEPSEEK = yarn(40.0, 4096) | {
    "attention.head_count_kv": 1,
    "attention.q_lora_rank": 0,
    "attention.kv_lora_rank": LATENT,
    "attention.key_length": LATENT + TURNED,
    "attention.value_length": LATENT,
    "attention.key_length_mla": 128 + TURNED,
    "attention.value_length_mla": 128,
    "rope.dimension_count": TURNED,
    "rope.scaling.yarn_log_multiplier": 0.0707,
    "leading_dense_block_count": 1,
    "expert_shared_count": 2,
}
GRANITE: dict[str, object] = {"embedding_scale": 12.0, "residual_scale": 0.22, "logit_scale": 16.0}
MINISTRAL = yarn(16.0, 16384) | {"rope.scaling.yarn_log_multiplier": 1.0, "attention.temperature_scale": 0.1}

MODELS = {
    "mixtral-8x7b": Model(Shape("llama", 32, 4096, 14336, 32, 8, 128, 32000, False, 8, 2), 14336),
    "gpt-oss-20b": Model(
        Shape("gpt-oss", 24, 2880, 2880, 64, 8, 64, 201088, False, 32, 4), 2880, settings=window(128) | yarn(32.0, 4096)
    ),
    "qwen35-9b": Model(Shape("qwen35", 32, 4096, 12288, 16, 4, 256, 248320), period=4, settings=QWEN35),
    "qwen35-35b-a3b": Model(
        Shape("qwen35moe", 40, 2048, 512, 16, 2, 256, 248320, False, 256, 8), 512, 512, 4, settings=QWEN35
    ),
    "qwen3next-80b-a3b": Model(
        Shape("qwen3next", 48, 2048, 5120, 16, 2, 256, 151936, False, 512, 10), 512, 512, 4, settings=HYBRID
    ),
    "gemma2-9b": Model(Shape("gemma2", 42, 3584, 14336, 16, 8, 256, 256000, True), settings=window(4096)),
    "gemma3-12b": Model(Shape("gemma3", 48, 3840, 15360, 16, 8, 256, 262208, True), settings=window(1024)),
    "gemma4-e4b": Model(
        Shape("gemma4", 42, 2560, 10240, 8, 2, 256, 262144, True),
        period=6,
        borrowers=18,
        block_input=256,
        settings=window(512),
    ),
    "gemma4-26b-a4b": Model(
        Shape("gemma4", 30, 2816, 2112, 16, 8, 256, 262144, True, 128, 8),
        704,
        period=6,
        full_kv_heads=2,
        settings=window(1024),
    ),
    "gemma4-31b": Model(
        Shape("gemma4", 60, 5376, 21504, 32, 16, 256, 262144, True), period=6, full_kv_heads=4, settings=window(1024)
    ),
    "phi3-mini": Model(Shape("phi3", 32, 3072, 8192, 32, 32, 96, 32064)),
    "phi4-14b": Model(Shape("phi3", 40, 5120, 17920, 40, 10, 128, 100352)),
    "ministral3-8b": Model(Shape("mistral3", 34, 4096, 14336, 32, 8, 128, 131072), settings=MINISTRAL),
    "granite-8b": Model(Shape("granite", 40, 4096, 12800, 32, 8, 128, 49159, True), settings=GRANITE),
    "deepseek-v2-lite": Model(
        Shape("deepseek2", 27, 2048, 10944, 16, 16, 128, 102400, False, 64, 6), 1408, 2816, settings=DEEPSEEK
    ),
}

# Tensors by name, without ".weight" unless they have another ending, and their dimensions.
Dimensions = dict[str, tuple[int, ...]]


def norms(size: int, *names: str) -> Dimensions:
    return dict.fromkeys(names, (size,))


def mlp(width: int, hidden: int, suffix: str = "", *stack: int) -> Dimensions:
    inward = (width, hidden, *stack)
    return {f"ffn_gate{suffix}": inward, f"ffn_up{suffix}": inward, f"ffn_down{suffix}": (hidden, width, *stack)}


def feed_forward(m: Model) -> Dimensions:
    s = m.shape
    if not s.experts:
        return mlp(s.width, s.ffn)
    shared = mlp(s.width, m.shared_ffn, "_shexp") if m.shared_ffn else {}
    return {"ffn_gate_inp": (s.width, s.experts)} | mlp(s.width, m.expert_ffn, "_exps", s.experts) | shared


def attention(s: Shape) -> Dimensions:
    queries, keys = s.heads * s.head_dim, (s.width, s.kv_heads * s.head_dim)
    return {"attn_q": (s.width, queries), "attn_k": keys, "attn_v": keys, "attn_output": (queries, s.width)}


def llama_layer(m: Model, _: int) -> Dimensions:
    return norms(m.shape.width, "attn_norm", "ffn_norm") | attention(m.shape) | feed_forward(m)


def phi_layer(m: Model, _: int) -> Dimensions:
    s = m.shape
    joined = {"attn_qkv": (s.width, (s.heads + 2 * s.kv_heads) * s.head_dim), "ffn_up": (s.width, 2 * s.ffn)}
    rest = {"attn_output": (s.heads * s.head_dim, s.width), "ffn_down": (s.ffn, s.width)}
    return norms(s.width, "attn_norm", "ffn_norm") | joined | rest


def gpt_oss_layer(m: Model, _: int) -> Dimensions:
    matrices = attention(m.shape) | feed_forward(m)
    biases = {f"{name}.bias": dims[1:] for name, dims in matrices.items()}
    return (
        norms(m.shape.width, "attn_norm", "post_attention_norm") | matrices | biases | {"attn_sinks": (m.shape.heads,)}
    )


def hybrid_layer(m: Model, layer: int) -> Dimensions:
    s = m.shape
    common = norms(s.width, "attn_norm", "post_attention_norm") | feed_forward(m)
    if m.shared_ffn:
        common["ffn_gate_inp_shexp"] = (s.width,)
    if m.is_full(layer):
        gated = {"attn_q": (s.width, 2 * s.heads * s.head_dim)}
        return common | attention(s) | gated | norms(s.head_dim, "attn_q_norm", "attn_k_norm")
    values = DELTA_HEADS * DELTA_SIZE
    channels = values + 2 * DELTA_KEY_HEADS * DELTA_SIZE
    rates: Dimensions = dict.fromkeys(["ssm_alpha", "ssm_beta"], (s.width, DELTA_HEADS))
    if s.arch == "qwen3next":
        rates = {"ssm_ba": (s.width, 2 * DELTA_HEADS)}
    matrices = {"attn_qkv": (s.width, channels), "attn_gate": (s.width, values), "ssm_out": (values, s.width)}
    small = norms(DELTA_HEADS, "ssm_a", "ssm_dt.bias") | {"ssm_conv1d": (TAPS, channels), "ssm_norm": (DELTA_SIZE,)}
    return common | matrices | rates | small


def gemma_layer(m: Model, _: int) -> Dimensions:
    s = m.shape
    heads = {} if s.arch == "gemma2" else norms(s.head_dim, "attn_q_norm", "attn_k_norm")
    stream = norms(s.width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
    return stream | heads | attention(s) | mlp(s.width, s.ffn)


def gemma4_layer(m: Model, layer: int) -> Dimensions:
    s = replace(m.shape, head_dim=m.shape.head_dim * (1 + m.is_full(layer)), kv_heads=m.kv_heads(layer))
    made = gemma_layer(replace(m, shape=s), layer) | {"layer_output_scale": (1,)}
    if m.full_kv_heads and m.is_full(layer):
        del made["attn_v"]
    if m.block_input:
        made |= {"inp_gate": (s.width, m.block_input), "proj": (m.block_input, s.width), "post_norm": (s.width,)}
    if s.experts:
        made |= feed_forward(m) | {"ffn_down_exps.scale": (s.experts,)}
        made |= norms(s.width, "ffn_gate_inp.scale", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
    return made


def deepseek_layer(m: Model, layer: int) -> Dimensions:
    s = m.shape
    latent = {
        "attn_q": (s.width, s.heads * (s.head_dim + TURNED)),
        "attn_kv_a_mqa": (s.width, LATENT + TURNED),
        "attn_kv_a_norm": (LATENT,),
        "attn_k_b": (s.head_dim, LATENT, s.heads),
        "attn_v_b": (LATENT, s.head_dim, s.heads),
        "attn_output": (s.heads * s.head_dim, s.width),
    }
    return norms(s.width, "attn_norm", "ffn_norm") | latent | (feed_forward(m) if layer else mlp(s.width, s.ffn))


LAYERS: dict[str, Callable[[Model, int], Dimensions]] = {
    **dict.fromkeys(["llama", "mistral3", "granite"], llama_layer),
    **dict.fromkeys(["qwen35", "qwen35moe", "qwen3next"], hybrid_layer),
    **dict.fromkeys(["gemma2", "gemma3"], gemma_layer),
    "gemma4": gemma4_layer,
    "gpt-oss": gpt_oss_layer,
    "phi3": phi_layer,
    "deepseek2": deepseek_layer,
}


def outside_layers(m: Model) -> Dimensions:
    s = m.shape
    made: Dimensions = dict.fromkeys(["token_embd"] if s.tied else ["token_embd", "output"], (s.width, s.vocab))
    if s.arch == "gemma4":
        made["rope_freqs"] = (s.head_dim,)
    if inputs := m.block_input * s.layers:
        made |= {"per_layer_token_embd": (inputs, s.vocab), "per_layer_model_proj": (s.width, inputs)}
        made["per_layer_proj_norm"] = (m.block_input,)
    return made | {"output_norm": (s.width,)}


def type_of(s: Shape, name: str, dims: tuple[int, ...], layer: int) -> str:
    if len(dims) == 1 or name.endswith(("ffn_gate_inp", "ssm_conv1d", ".bias")):
        return "F32"
    if name == "per_layer_model_proj":
        return "F16"
    if s.arch == "gpt-oss":
        return "MXFP4" if name.endswith("_exps") else "Q8_0"
    if s.experts == 8 and name in ("attn_k", "attn_v"):
        return "Q8_0"
    is_head = name in ("output", "per_layer_token_embd") or (name == "token_embd" and s.tied)
    is_sensitive = name in ("attn_v", "attn_qkv") or name.startswith("ffn_down")
    wide = is_head or (is_sensitive and synthetic_gguf.keeps_more_bits(layer, s.layers))
    long_blocks, short_blocks = ("Q6_K", "Q8_0") if wide else ("Q4_K", "Q5_0")
    return short_blocks if dims[0] % FORMATS[long_blocks].block else long_blocks


def tensors(m: Model) -> Iterator[Tensor]:
    layers = [(f"blk.{i}.", i, LAYERS[m.shape.arch](m, i)) for i in range(m.shape.layers)]
    for prefix, layer, listed in [("", 0, outside_layers(m)), *layers]:
        for name, dims in listed.items():
            ending = "" if "." in name or name == "ssm_a" else ".weight"
            yield prefix + name + ending, dims, type_of(m.shape, name, dims, layer)


def gemma4_settings(m: Model) -> dict[str, object]:
    sizes = ["attention.key_length", "attention.value_length", "rope.dimension_count"]
    return {
        **dict.fromkeys(sizes, 2 * m.shape.head_dim),
        **{f"{key}_swa": m.shape.head_dim for key in sizes},
        "attention.head_count_kv": [m.kv_heads(i) for i in range(m.shape.layers)],
        "attention.sliding_window_pattern": [not m.is_full(i) for i in range(m.shape.layers)],
        "attention.shared_kv_layers": m.borrowers,
        "embedding_length_per_layer_input": m.block_input,
        "final_logit_softcapping": 30.0,
    }


def metadata(m: Model) -> dict[str, object]:
    settings = m.settings | (gemma4_settings(m) if m.shape.arch == "gemma4" else {})
    if m.shape.experts:
        settings |= {"expert_feed_forward_length": m.expert_ffn, "expert_shared_feed_forward_length": m.shared_ffn}
    common = synthetic_gguf.metadata(m.shape, "MXFP4" if m.shape.arch == "gpt-oss" else "Q4_K_M")
    return common | {f"{m.shape.arch}.{key}": value for key, value in settings.items()}


def weights(rng: np.random.Generator, name: str, dims: tuple[int, ...], fmt: Format) -> np.ndarray:
    """Biases, and what a layer adds to the stream, stay small, so that tokens reach different experts."""
    values = synthetic_gguf.weights(rng, name.replace("ssm_out", "attn_output"), dims, fmt)
    if name.endswith("ssm_a"):
        return -values
    return values * np.float32(1e-3) if name.endswith(".bias") else values


def shortened(m: Model, layers: int) -> Model:
    """The layers that keep a cache must still be whole periods."""
    borrowers = min(layers * m.borrowers // m.shape.layers // m.period * m.period, max(layers - m.period, 0))
    return replace(m, shape=replace(m.shape, layers=layers), borrowers=borrowers)


def write(path: str, m: Model, seed: int) -> None:
    synthetic_gguf.write_listed(path, metadata(m), list(tensors(m)), weights, seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("path")
    parser.add_argument("--layers", type=int, help="fewer layers, for a quick file")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chosen = MODELS[args.model]
    write(args.path, shortened(chosen, args.layers or chosen.shape.layers), args.seed)
