#include <algorithm>

#include "base/error.h"
#include "models/conversions.h"

namespace wayra {
namespace {

constexpr Checkpoint::Rename kNames[] = {
    {"embed_tokens", "token_embd"},
    {"layers.#.input_layernorm", "blk.#.attn_norm"},
    {"layers.#.self_attn.q_proj", "blk.#.attn_q"},
    {"layers.#.self_attn.k_proj", "blk.#.attn_k"},
    {"layers.#.self_attn.v_proj", "blk.#.attn_v"},
    {"layers.#.self_attn.q_norm", "blk.#.attn_q_norm"},
    {"layers.#.self_attn.k_norm", "blk.#.attn_k_norm"},
    {"layers.#.self_attn.o_proj", "blk.#.attn_output"},
    {"layers.#.self_attn.rotary_emb.inv_freq", ""},
    {"layers.#.post_attention_layernorm", "blk.#.ffn_norm"},
    {"layers.#.mlp.gate_proj", "blk.#.ffn_gate"},
    {"layers.#.mlp.up_proj", "blk.#.ffn_up"},
    {"layers.#.mlp.down_proj", "blk.#.ffn_down"},
    {"layers.#.mlp.gate", "blk.#.ffn_gate_inp"},
    {"layers.#.mlp.experts.gate_proj", "blk.#.ffn_gate_exps.weight"},
    {"layers.#.mlp.experts.up_proj", "blk.#.ffn_up_exps.weight"},
    {"layers.#.mlp.experts.gate_up_proj", "blk.#.ffn_gate_up_exps.weight"},
    {"layers.#.mlp.experts.down_proj", "blk.#.ffn_down_exps.weight"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
};

}  // namespace

uint32_t head_size_of(const Config& config) {
  const uint32_t head_size =
      config.count("head_dim", config.count("hidden_size") / config.count("num_attention_heads"));
  require(head_size <= kMaxHeadSize, "config.json gives heads of size {}; the most is {}", head_size, kMaxHeadSize);
  return head_size;
}

void convert_decoder(Checkpoint& checkpoint, Renames renames) {
  const Config& config = checkpoint.config();
  const uint32_t heads = config.count("num_attention_heads");
  checkpoint.set("block_count", config.count("num_hidden_layers"));
  checkpoint.set("context_length", config.count("max_position_embeddings", 2048));
  checkpoint.set("embedding_length", config.count("hidden_size"));
  if (config.has("intermediate_size")) checkpoint.set("feed_forward_length", config.count("intermediate_size"));
  checkpoint.set("attention.head_count", heads);
  checkpoint.set("attention.head_count_kv", config.count("num_key_value_heads", heads));
  checkpoint.set("attention.key_length", head_size_of(config));
  checkpoint.set("attention.value_length", head_size_of(config));
  checkpoint.set("attention.layer_norm_rms_epsilon", config.number("rms_norm_eps", 1e-6));

  std::vector names(renames.begin(), renames.end());
  names.insert(names.end(), std::begin(kNames), std::end(kNames));
  checkpoint.keep_language_model();
  // Layers that draft further tokens.
  checkpoint.drop_if([](const HostTensor& tensor) { return tensor.name.starts_with("mtp."); });
  checkpoint.stack_experts();
  checkpoint.rename_tensors("model.", names);
  checkpoint.widen("blk.#.ffn_gate_inp");
  checkpoint.tie_output();
}

void convert_experts(Checkpoint& checkpoint, const std::string& size_key) {
  const Config& config = checkpoint.config();
  const char* count_key = config.has("num_local_experts")  ? "num_local_experts"
                          : config.has("n_routed_experts") ? "n_routed_experts"
                                                           : "num_experts";
  const int64_t hidden = config.count(size_key);
  checkpoint.set("expert_count", config.count(count_key));
  checkpoint.set("expert_used_count", config.count("num_experts_per_tok"));
  checkpoint.set("expert_feed_forward_length", config.count(size_key));
  checkpoint.split("blk.#.ffn_gate_up_exps",
                   {{"blk.#.ffn_gate_exps", {{0, hidden}}}, {"blk.#.ffn_up_exps", {{hidden, hidden}}}});
}

void require_silu(const Config& config) {
  const std::string activation = config.text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.refuse("hidden_act");
}

std::vector<bool> layers_of_type(const Config& config, std::string_view type, uint32_t period) {
  const uint32_t layers = config.count("num_hidden_layers");
  require(layers <= kMaxLayers, "config.json gives {} layers; the most is {}", layers, kMaxLayers);
  const std::vector<std::string> types = config.texts("layer_types");
  require(types.empty() || types.size() == layers, "config.json gives {} layer_types for {} layers", types.size(),
          layers);
  std::vector<bool> flags(layers);
  for (uint32_t layer = 0; layer < layers; ++layer) {
    flags[layer] = types.empty() ? is_in_period(layer, period) : types[layer] == type;
    if (!types.empty() && !flags[layer] && types[layer] != "full_attention") config.refuse("layer_types");
  }
  return flags;
}

void set_pattern(Checkpoint& checkpoint, std::string_view key, std::vector<bool> flags, uint32_t period) {
  bool periodic = true;
  for (int64_t layer = 0; layer < std::ssize(flags); ++layer) periodic &= flags[layer] == is_in_period(layer, period);
  if (!periodic) checkpoint.set_value(key, std::move(flags));
}

void convert_windows(Checkpoint& checkpoint, uint32_t period) {
  const Config& config = checkpoint.config();
  checkpoint.set("attention.sliding_window", config.natural("sliding_window", 0));
  set_pattern(checkpoint, "attention.sliding_window_pattern",
              layers_of_type(config, "sliding_attention", config.count("sliding_window_pattern", period)), period);
}

}  // namespace wayra
