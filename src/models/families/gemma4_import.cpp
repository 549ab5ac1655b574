#include "models/families/gemma.h"

namespace wayra::gemma {
namespace {

constexpr Checkpoint::Rename kNames[] = {
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"layers.#.per_layer_input_gate", "blk.#.inp_gate"},
    {"layers.#.per_layer_projection", "blk.#.proj"},
    {"layers.#.post_per_layer_input_norm", "blk.#.post_norm"},
    {"layers.#.layer_scalar", "blk.#.layer_output_scale.weight"},
    {"layers.#.post_feedforward_layernorm_1", "blk.#.post_ffw_norm_1"},
    {"layers.#.post_feedforward_layernorm_2", "blk.#.post_ffw_norm_2"},
    {"layers.#.pre_feedforward_layernorm_2", "blk.#.pre_ffw_norm_2"},
    {"layers.#.router.proj", "blk.#.ffn_gate_inp"},
    {"layers.#.router.scale", "blk.#.ffn_gate_inp.scale"},
    {"layers.#.router.per_expert_scale", "blk.#.ffn_down_exps.scale"},
    {"layers.#.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight"},
    {"layers.#.experts.down_proj", "blk.#.ffn_down_exps.weight"},
};

struct FullLayers {
  uint32_t head_size, cache_heads;
};

// Newer checkpoints list each full layer's settings. A tensor's shape gives away one that differs from the others.
FullLayers read_full_layers(const Config& config) {
  const uint32_t cache_heads = config.count("num_key_value_heads");
  if (!config.has("per_layer_config")) {
    const bool fewer = config.flag("attention_k_eq_v", false);
    return {config.count("global_head_dim", 512),
            fewer ? config.count("num_global_key_value_heads", cache_heads) : cache_heads};
  }
  FullLayers full{head_size_of(config), cache_heads};
  const Config layers = config.object("per_layer_config");
  for (const std::string& index : layers.keys()) {
    const Config layer = layers.object(index);
    for (const std::string& key : layer.keys()) {
      if (key != "head_dim" && key != "num_key_value_heads") layer.refuse(key);
    }
    full = {layer.count("head_dim", full.head_size), layer.count("num_key_value_heads", full.cache_heads)};
  }
  return full;
}

void convert_layers(Checkpoint& checkpoint, const FullLayers& full) {
  const Config& config = checkpoint.config();
  std::vector<bool> windowed = layers_of_type(config, "sliding_attention", 6);
  windowed.back() = false;  // whatever the list says
  const uint32_t borrowers = config.natural("num_kv_shared_layers", 0);
  std::vector<uint32_t> cache_heads;
  std::vector<uint32_t> hidden;
  for (size_t layer = 0; layer < windowed.size(); ++layer) {
    const bool doubled = config.flag("use_double_wide_mlp", false) && layer + borrowers >= windowed.size();
    cache_heads.push_back(windowed[layer] ? config.count("num_key_value_heads") : full.cache_heads);
    hidden.push_back(config.count("intermediate_size") * (doubled ? 2 : 1));
  }
  checkpoint.set("attention.shared_kv_layers", borrowers);
  checkpoint.set("attention.sliding_window", config.count("sliding_window"));
  checkpoint.set_value("attention.sliding_window_pattern", std::move(windowed));
  checkpoint.set_value("attention.head_count_kv", std::move(cache_heads));
  checkpoint.set_value("feed_forward_length", std::move(hidden));
}

}  // namespace

void convert_fourth(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const bool unified = config.is_text("model_type", "gemma4_unified_text");
  checkpoint.assume(R"({"num_hidden_layers": 30, "sliding_window": 512, "rope_parameters":
      {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})");
  convert(checkpoint, kNames);
  const FullLayers full = read_full_layers(config);
  convert_layers(checkpoint, full);
  for (const std::string part : {"attention.key_length", "attention.value_length"}) {
    checkpoint.set(part, full.head_size);
    checkpoint.set(part + "_swa", head_size_of(config));
  }
  convert_ropes(checkpoint, checkpoint.settings().count("attention.key_length", kMaxHeadSize));
  checkpoint.set("rope.dimension_count_swa", head_size_of(config));
  checkpoint.set("embedding_length_per_layer_input", config.natural("hidden_size_per_layer_input", unified ? 0 : 256));
  if (!config.flag("enable_moe_block", false)) return;
  checkpoint.set("expert_count", config.count("num_experts"));
  checkpoint.set("expert_used_count", config.count("top_k_experts"));
  checkpoint.set("expert_feed_forward_length", config.count("moe_intermediate_size"));
}

}  // namespace wayra::gemma
