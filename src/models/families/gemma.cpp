#include "models/families/gemma.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace wayra::gemma {
namespace {

constexpr Checkpoint::Rename kNames[] = {
    {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm"},
    {"layers.#.pre_feedforward_layernorm", "blk.#.ffn_norm"},
    {"layers.#.post_feedforward_layernorm", "blk.#.post_ffw_norm"},
};

// The square of what scores are divided by, which GGUF files do not state.
int64_t implied_score_divisor(int64_t head_size, int64_t even_share, bool is_largest) {
  return is_largest ? std::max<int64_t>(even_share, 1) : head_size;
}

}  // namespace

float soft_cap(Settings& settings, std::string_view key, double fallback) {
  return static_cast<float>(settings.has(key) ? settings.positive_if_set(key, 0) : fallback);
}

layer::Decoder decoder(Parts& parts, const std::function<layer::Block(int block)>& make_block, double default_cap) {
  layer::Decoder model = parts.decoder(make_block);
  model.embedding_scale = static_cast<float>(std::sqrt(parts.width()));
  model.logit_cap = soft_cap(parts.settings(), "final_logit_softcapping", default_cap);
  return model;
}

layer::Block block(Parts& parts, int index, const AttentionForm& form, int largest_blocks) {
  const auto norm = [&](std::string_view part) { return parts.rms_norm(Parts::name(index, part)); };
  const layer::Norm first = norm("attn_norm");
  layer::Attention attention = parts.attention(index, form);
  const int64_t divisor =
      implied_score_divisor(attention.head_size, parts.width() / attention.heads, parts.blocks() == largest_blocks);
  attention.op.scale = static_cast<float>(parts.settings().positive_if_set("attention.scale", 1 / std::sqrt(divisor)));
  return {first, attention, norm("post_attention_norm"),
          layer::residual(norm("ffn_norm"), parts.gated_mlp(index, gelu), norm("post_ffw_norm"))};
}

void convert(Checkpoint& checkpoint, Renames renames) {
  checkpoint.assume(R"({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
      "num_attention_heads": 8, "num_key_value_heads": 4, "max_position_embeddings": 131072, "sliding_window": 4096,
      "tie_word_embeddings": true})");
  const Config& config = checkpoint.config();
  if (config.text("hidden_activation", "gelu_pytorch_tanh") != "gelu_pytorch_tanh") config.refuse("hidden_activation");
  std::vector names(renames.begin(), renames.end());
  names.insert(names.end(), std::begin(kNames), std::end(kNames));
  convert_decoder(checkpoint, names);
  checkpoint.set("final_logit_softcapping", config.number("final_logit_softcapping", 0));
}

void convert_scores_and_norms(Checkpoint& checkpoint, int largest_blocks) {
  const Config& config = checkpoint.config();
  const double divisor = config.number("query_pre_attn_scalar", 256);
  const int64_t implied =
      implied_score_divisor(head_size_of(config), config.count("hidden_size") / config.count("num_attention_heads"),
                            std::cmp_equal(config.count("num_hidden_layers"), largest_blocks));
  if (divisor != static_cast<double>(implied)) checkpoint.set("attention.scale", 1 / std::sqrt(divisor));
  checkpoint.add_one_to_norms();
}

void convert_ropes(Checkpoint& checkpoint, int64_t full_head_size) {
  checkpoint.assume(R"({"rope_theta": 1e6, "rope_local_base_freq": 1e4})");
  const Config& config = checkpoint.config();
  const Config both = rope_parameters(config);
  convert_rope(checkpoint, {both.has("full_attention") ? both.object("full_attention") : both, full_head_size, true});
  const Config windowed = both.object("sliding_attention");
  if (windowed.text("rope_type", "default") != "default") windowed.refuse("rope_type");
  for (const Config* place : {&config, &windowed}) {
    if (place->number("partial_rotary_factor", 1) != 1) place->refuse("partial_rotary_factor");
  }
  checkpoint.set("rope.freq_base_swa", windowed.number("rope_theta", config.number("rope_local_base_freq")));
}

}  // namespace wayra::gemma
