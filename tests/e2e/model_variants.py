"""Small checkpoints of each family: a model_type, and settings for its configuration."""

VOCABULARY = 320

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 352,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
YARN = {"factor": 4.0, "original_max_position_embeddings": 128}


def rope(kind, theta=10000.0, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **settings}}


def layer_types(kind, pattern):
    """An x is a layer of full attention."""
    types = ["full_attention" if mark == "x" else kind for mark in pattern]
    return {"num_hidden_layers": len(types), "layer_types": types}


DENSE = {
    "llama": ("llama", SIZES | {"num_key_value_heads": 4}),
    "llama_biased": ("llama", SIZES | {"attention_bias": True, "mlp_bias": True, "head_dim": 80}),
    "llama3": ("llama", SIZES | rope("llama3", 500000.0, **LLAMA3) | {"tie_word_embeddings": True}),
    "linear": ("llama", SIZES | rope("linear", factor=4.0)),
    "yarn": ("llama", SIZES | rope("yarn", **YARN)),
    "yarn_magnitude": ("llama", SIZES | rope("yarn", **YARN, mscale=1.5, mscale_all_dim=0.5)),
    "yarn_tuned": (
        "llama",
        SIZES | rope("yarn", **YARN, beta_fast=8, beta_slow=2, truncate=False, attention_factor=0.9),
    ),
    "mistral": ("mistral", SIZES | {"sliding_window": None}),
    "mistral_window": ("mistral", SIZES | {"sliding_window": 50}),
    "qwen2": ("qwen2", SIZES | rope("default", 1000000.0)),
    "qwen2_window": ("qwen2", SIZES | {"use_sliding_window": True, "sliding_window": 50, "max_window_layers": 0}),
    "qwen3": ("qwen3", SIZES | rope("yarn", 1000000.0, **YARN) | {"head_dim": 128, "tie_word_embeddings": True}),
    "gpt2": ("gpt2", {"vocab_size": VOCABULARY, "n_embd": 256, "n_layer": 2, "n_head": 4, "n_positions": 256}),
}

# Heads have their published sizes, so that a device runs the kernels that real models get. The epsilon is large enough
# to show whether it has followed a factor that was folded into the norms.
NARROW = SIZES | {"hidden_size": 128, "intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 1}
NARROW |= {"rms_norm_eps": 1e-2, "pad_token_id": 0}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}

GPT_OSS = NARROW | {"num_local_experts": 8, "num_experts_per_tok": 4, "head_dim": 64, "sliding_window": 50}
HYBRID = NARROW | layer_types("linear_attention", "-x") | {"head_dim": 256, "rms_norm_eps": 1e-6}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "full_attention_interval": 2}
SHARED_EXPERT = EXPERTS | {"shared_expert_intermediate_size": 96}
MROPE = rope("default", 1e7, partial_rotary_factor=0.25, mrope_section=[11, 11, 10], mrope_interleaved=True)

GEMMA = NARROW | {"head_dim": 256, "sliding_window": 50}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 2e4},
}
GEMMA4 = GEMMA | {"final_logit_softcapping": 3.0, "vocab_size_per_layer_input": VOCABULARY}

LONG_ROPE = {"short_factor": [1 + pair / 20 for pair in range(24)], "long_factor": [1.0 + pair for pair in range(24)]}
PHI3 = NARROW | {"num_key_value_heads": 2} | rope("longrope", partial_rotary_factor=0.75, **LONG_ROPE)
MINISTRAL = {"factor": 16.0, "original_max_position_embeddings": 24, "llama_4_scaling_beta": 0.3}

DEEPSEEK = NARROW | {"num_key_value_heads": 2, "num_hidden_layers": 3, "first_k_dense_replace": 1, "rms_norm_eps": 1e-6}
DEEPSEEK |= {"n_routed_experts": 16, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "q_lora_rank": 64}
GROUPS = {"n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5}

LATER = {
    "qwen3moe": ("qwen3_moe", NARROW | EXPERTS | {"head_dim": 128, "norm_topk_prob": True}),
    "qwen3moe_unnormed": ("qwen3_moe", NARROW | EXPERTS | {"mlp_only_layers": [0]}),
    "mixtral": ("mixtral", NARROW | {"num_local_experts": 8}),
    "gpt_oss": ("gpt_oss", GPT_OSS | rope("yarn", 150000.0, **YARN, truncate=False)),
    "gpt_oss_truncated": ("gpt_oss", GPT_OSS | rope("yarn", 150000.0, **YARN, truncate=True)),
    "qwen35": ("qwen3_5_text", HYBRID | MROPE | layer_types("linear_attention", "-x-x")),
    "qwen35moe": ("qwen3_5_moe_text", HYBRID | MROPE | SHARED_EXPERT),
    "qwen3next": ("qwen3_next", HYBRID | SHARED_EXPERT),
    "qwen3next_uneven": (
        "qwen3_next",
        HYBRID | SHARED_EXPERT | layer_types("linear_attention", "x-") | {"linear_key_head_dim": 48},
    ),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPES}),
    "gemma3_uneven": ("gemma3_text", GEMMA | layer_types("sliding_attention", "x-") | {"query_pre_attn_scalar": 400}),
    "gemma4_small": (
        "gemma4_text",
        GEMMA4
        | layer_types("sliding_attention", "--x-x")
        | {"hidden_size_per_layer_input": 32, "num_kv_shared_layers": 2, "use_double_wide_mlp": True},
    ),
    "gemma4_experts": (
        "gemma4_text",
        GEMMA4
        | layer_types("sliding_attention", "-x")
        | {"num_key_value_heads": 2, "num_global_key_value_heads": 1, "attention_k_eq_v": True}
        | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 64}
        | {"hidden_size_per_layer_input": 0},
    ),
    "gemma4_unified": ("gemma4_unified_text", GEMMA | layer_types("sliding_attention", "-x")),
    "phi3_long": ("phi3", PHI3 | {"original_max_position_embeddings": 64}),
    "phi3_short": ("phi3", PHI3 | {"original_max_position_embeddings": 256}),
    "phi3_window": ("phi3", NARROW | {"hidden_size": 192, "sliding_window": 50}),
    "ministral3": ("ministral3", NARROW | rope("yarn", 1e6, **MINISTRAL, mscale=1.0, mscale_all_dim=1.0)),
    "granite": (
        "granite",
        NARROW
        | {"embedding_multiplier": 3.0, "residual_multiplier": 0.22, "attention_multiplier": 0.3, "logits_scaling": 2.0}
        | {"tie_word_embeddings": True},
    ),
    "deepseek_lite": (
        "deepseek_v2",
        DEEPSEEK | {"q_lora_rank": None} | rope("yarn", **YARN, mscale=0.707, mscale_all_dim=0.707),
    ),
    "deepseek2_groups": ("deepseek_v2", DEEPSEEK | GROUPS | {"topk_method": "group_limited_greedy"}),
    "deepseek3": ("deepseek_v3", DEEPSEEK | GROUPS | rope("yarn", **YARN, mscale=1.0, mscale_all_dim=1.0)),
}

VARIANTS = DENSE | LATER

UNLIKE_LLAMA_CPP = {
    **dict.fromkeys(["mistral_window", "qwen2_window", "phi3_window"], "it reads no window for the family"),
    **dict.fromkeys(["yarn_tuned", "gpt_oss"], "it ignores YaRN's finer settings"),
    **dict.fromkeys(["qwen3moe_unnormed", "qwen3next_uneven", "gemma3_uneven"], "it knows only the published designs"),
    "deepseek2_groups": "it ranks groups of experts as DeepSeek V3 does",
}
