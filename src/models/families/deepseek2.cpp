// DeepSeek V2 and V3, and models of their design: attention over a compressed cache, and experts beside a shared one.

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "models/experts.h"
#include "models/family.h"

namespace wayra {
namespace {

constexpr std::string_view kYarnStrength = "rope.scaling.yarn_log_multiplier";
constexpr double kYarnUnit = 0.1;  // this family's files hold the strength times this

// Of each head. Keys have an unturned and a turned part.
struct Sizes {
  int64_t heads, latent, unturned, turned, value;

  // Older files keep the true sizes where newer ones keep those of the cache.
  explicit Sizes(Settings& settings)
      : heads(settings.count("attention.head_count", kMaxHeadSize)),
        latent(settings.count("attention.kv_lora_rank", kMaxHeadSize)) {
    const std::string suffix = settings.is_set("attention.key_length_mla") ? "_mla" : "";
    const int64_t key = settings.count("attention.key_length" + suffix, kMaxHeadSize);
    turned = read_rope_dimensions(settings, "rope.dimension_count", key - 1);
    unturned = key - turned;
    value = settings.count("attention.value_length" + suffix, kMaxHeadSize);
  }

  Shape joined() const { return {latent, heads * (unturned + value)}; }

  // Each head's matrix for its keys, or for its values, from the matrix that gives both.
  HostTensor of_heads(const HostTensor& both, bool keys) const {
    require(both.shape == joined(), "{} has the shape {}, but the model's settings call for {}", both.name, both.shape,
            joined());
    HostTensor stacked = both;
    stacked.shape = {latent, unturned + value, heads};
    if (!keys) return select(stacked, 1, {{unturned, value}});
    return transposed(converted(select(stacked, 1, {{0, unturned}}), transposable(both.type)));
  }

  static Type transposable(Type type) { return is_quantized(type) ? Type::F16 : type; }
};

void read_head_matrices(Weights& weights, int block, const Sizes& sizes, layer::LatentAttention& layer) {
  const Shape keys(sizes.unturned, sizes.latent, sizes.heads);
  const Shape values(sizes.latent, sizes.value, sizes.heads);
  const std::string joined = Parts::name(block, "attn_kv_b.weight");
  if (weights.has(Parts::name(block, "attn_k_b.weight")) || !weights.has(joined)) {
    layer.key_up = weights.matrix(Parts::name(block, "attn_k_b.weight"), keys);
    layer.value_up = weights.matrix(Parts::name(block, "attn_v_b.weight"), values);
    weights.ignore(joined);
    return;
  }
  const HostTensor& both = weights.claim(joined, sizes.joined());
  layer.key_up = weights.matrix(both, Sizes::transposable(both.type), keys,
                                [sizes](const HostTensor& tensor) { return sizes.of_heads(tensor, true); });
  layer.value_up = weights.matrix(both, both.type, values,
                                  [sizes](const HostTensor& tensor) { return sizes.of_heads(tensor, false); });
}

layer::LatentAttention read_attention(Parts& parts, int block, const Sizes& sizes, layer::LatentAttention layer) {
  const auto name = [&](std::string_view part) { return Parts::name(block, part); };
  const int64_t queries = sizes.heads * (sizes.unturned + sizes.turned);
  layer.index = block;
  if (const int64_t rank = parts.settings().choice("attention.q_lora_rank", kMaxExtent, 0); rank > 0) {
    layer.query = parts.projection(name("attn_q_a"), {parts.width(), rank});
    layer.query_norm = parts.inner_rms_norm(name("attn_q_a_norm"), rank);
    layer.query_up = parts.projection(name("attn_q_b"), {rank, queries});
  } else {
    layer.query = parts.projection(name("attn_q"), {parts.width(), queries});
  }
  const auto entry = parts.split_projection(name("attn_kv_a_mqa"), {parts.width(), sizes.latent + sizes.turned},
                                            {{{0, sizes.latent}}, {{sizes.latent, sizes.turned}}});
  layer.latent = entry[0];
  layer.turned_key = entry[1];
  layer.latent_norm = parts.inner_rms_norm(name("attn_kv_a_norm"), sizes.latent);
  read_head_matrices(parts.weights(), block, sizes, layer);
  layer.output = parts.projection(name("attn_output"), {sizes.heads * sizes.value, parts.width()});
  return layer;
}

layer::Decoder assemble(Parts& parts) {
  Settings& settings = parts.settings();
  for (const char* key : {"attention.head_count_kv", "attention.key_length", "attention.value_length"})
    settings.ignore(key);
  if (!settings.is_set("expert_count")) settings.ignore("expert_");
  const Sizes sizes(settings);
  // With a strength, YaRN lengthens the whole of q and k, and not only what turns.
  const double strength = settings.positive_if_set(kYarnStrength, 0) / kYarnUnit;
  const double magnitude = yarn_magnitude(read_yarn_factor(settings), strength);
  const YarnForm yarn{.damping = strength > 0 ? 1.0 : 0.0};
  const layer::LatentAttention common{
      .op = {.scale = static_cast<float>(magnitude * magnitude / std::sqrt(sizes.unturned + sizes.turned))},
      .rope = parts.rope(op::Rope::Pairing::adjacent, read_rope_table(settings, parts.weights(), sizes.turned, yarn))};
  return parts.decoder([&](int i) -> layer::Block {
    return {
        .mixer_norm = parts.rms_norm(Parts::name(i, "attn_norm")),
        .mixer = read_attention(parts, i, sizes, common),
        .feed_forward = read_feed_forward(parts, i, parts.rms_norm(Parts::name(i, "ffn_norm")), {.normalized = false})};
  });
}

constexpr Checkpoint::Rename kNames[] = {
    {"layers.#.self_attn.q_a_proj", "blk.#.attn_q_a"},
    {"layers.#.self_attn.q_a_layernorm", "blk.#.attn_q_a_norm"},
    {"layers.#.self_attn.q_b_proj", "blk.#.attn_q_b"},
    {"layers.#.self_attn.kv_a_proj_with_mqa", "blk.#.attn_kv_a_mqa"},
    {"layers.#.self_attn.kv_a_layernorm", "blk.#.attn_kv_a_norm"},
    {"layers.#.self_attn.kv_b_proj", "blk.#.attn_kv_b"},
    {"layers.#.mlp.gate.e_score_correction_bias", "blk.#.exp_probs_b.bias"},
    {"layers.#.mlp.shared_experts.gate_proj", "blk.#.ffn_gate_shexp"},
    {"layers.#.mlp.shared_experts.up_proj", "blk.#.ffn_up_shexp"},
    {"layers.#.mlp.shared_experts.down_proj", "blk.#.ffn_down_shexp"},
};

void convert_attention(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  if (!config.flag("rope_interleave", true)) config.refuse("rope_interleave");
  const uint32_t latent = config.count("kv_lora_rank");
  const uint32_t turned = config.count("qk_rope_head_dim");
  checkpoint.set("attention.q_lora_rank", config.natural("q_lora_rank", 0));
  checkpoint.set("attention.head_count_kv", 1U);
  checkpoint.set("attention.kv_lora_rank", latent);
  checkpoint.set("attention.key_length", latent + turned);
  checkpoint.set("attention.value_length", latent);
  checkpoint.set("attention.key_length_mla", config.count("qk_nope_head_dim") + turned);
  checkpoint.set("attention.value_length_mla", config.count("v_head_dim"));
  checkpoint.set("rope.dimension_count", turned);
  Settings settings = checkpoint.settings();
  const Sizes sizes(settings);

  const Config rope = rope_parameters(config);
  const double strength = rope.number("mscale_all_dim", 0);
  convert_rope(checkpoint, {.parameters = rope, .head_size = turned, .yarn_damping = strength != 0 ? 1.0 : 0.0});
  if (strength != 0) checkpoint.set(kYarnStrength, strength * kYarnUnit);

  checkpoint.derive("blk.#.attn_kv_b", "blk.#.attn_k_b",
                    [&](const HostTensor& both) { return sizes.of_heads(both, true); });
  checkpoint.derive("blk.#.attn_kv_b", "blk.#.attn_v_b",
                    [&](const HostTensor& both) { return sizes.of_heads(both, false); });
  checkpoint.drop("blk.#.attn_kv_b");
}

void convert_routing(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const bool third = config.is_text("model_type", "deepseek_v3");
  if (config.text("scoring_func", third ? "sigmoid" : "softmax") != (third ? "sigmoid" : "softmax")) {
    config.refuse("scoring_func");
  }
  const bool normalized = config.flag("norm_topk_prob", third);
  if (normalized && !third) config.refuse("norm_topk_prob");  // the makers' code and transformers disagree on it
  convert_experts(checkpoint, "moe_intermediate_size");
  checkpoint.set("leading_dense_block_count", config.natural("first_k_dense_replace"));
  checkpoint.set("expert_shared_count", config.natural("n_shared_experts", 0));
  checkpoint.set("expert_weights_scale", config.number("routed_scaling_factor"));
  checkpoint.set_value("expert_weights_norm", normalized);
  checkpoint.set("expert_gating_func", third ? 2U : 1U);
  if (!third && config.text("topk_method", "greedy") == "greedy") return;
  if (!third && !config.is_text("topk_method", "group_limited_greedy")) config.refuse("topk_method");
  checkpoint.set("expert_group_count", config.count("n_group"));
  checkpoint.set("expert_group_used_count", config.count("topk_group"));
}

void convert(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  require_silu(config);
  // Layers past the last one draft further tokens.
  const uint32_t drafts = config.natural("num_nextn_predict_layers", 0);
  checkpoint.drop_if([drafts, layers = config.count("num_hidden_layers")](const HostTensor& tensor) {
    constexpr std::string_view kPrefix = "model.layers.";
    uint32_t layer = 0;
    if (tensor.name.starts_with(kPrefix))
      std::from_chars(tensor.name.data() + kPrefix.size(), std::to_address(tensor.name.end()), layer);
    return layer >= layers && layer - layers < drafts;
  });
  convert_decoder(checkpoint, kNames);
  checkpoint.set("vocab_size", config.count("vocab_size"));
  convert_attention(checkpoint);
  convert_routing(checkpoint);
}

}  // namespace

extern const Family kDeepSeek2{"deepseek2", {"deepseek_v2", "deepseek_v3"}, assemble, convert};

}  // namespace wayra
