#include "models/families/qwen_hybrid.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "models/experts.h"

namespace wayra::qwen_hybrid {
namespace {

constexpr int kPeriod = 4;
constexpr int64_t kMaxTaps = 64;

layer::DeltaNetSizes read_sizes(Settings& settings) {
  const int64_t heads = settings.count("ssm.time_step_rank", kMaxExtent);
  const int64_t key_heads = settings.count("ssm.group_count", heads);
  const int64_t values = settings.count("ssm.inner_size", kMaxExtent);
  require(heads % key_heads == 0 && values % heads == 0, "{} is {}, which does not fit {} key heads and {} values",
          settings.full_name("ssm.time_step_rank"), heads, key_heads, values);
  return {settings.count("ssm.state_size", kMaxHeadSize), values / heads, key_heads, heads};
}

std::vector<layer::Projection> read_mixed_and_gate(Parts& parts, int block, const layer::DeltaNetSizes& sizes) {
  const Shape both(parts.width(), sizes.channels() + sizes.values());
  if (const std::string name = Parts::name(block, "ssm_in"); parts.weights().has(name + ".weight")) {
    return parts.split_projection(name, both, ungrouped_rows(sizes));
  }
  if (const std::string name = Parts::name(block, "attn_qkv_gate"); parts.weights().has(name + ".weight")) {
    return parts.split_projection(name, both, {{{0, sizes.channels()}}, {{sizes.channels(), sizes.values()}}});
  }
  return {parts.projection(Parts::name(block, "attn_qkv"), {parts.width(), sizes.channels()}),
          parts.projection(Parts::name(block, "attn_gate"), {parts.width(), sizes.values()})};
}

// As one matrix, since a step takes three at most.
layer::Projection read_beta_and_decay(Parts& parts, int block, const layer::DeltaNetSizes& sizes) {
  Weights& weights = parts.weights();
  const Shape both(parts.width(), 2 * sizes.heads);
  if (const std::string name = Parts::name(block, "ssm_ba"); weights.has(name + ".weight")) {
    const int64_t group = sizes.heads / sizes.key_heads;
    const Selection rows{{0, group, sizes.key_heads, 2 * group}, {group, group, sizes.key_heads, 2 * group}};
    return parts.split_projection(name, both, {rows})[0];
  }
  if (const std::string name = Parts::name(block, "ssm_beta_alpha"); weights.has(name + ".weight")) {
    return parts.projection(name, both);
  }

  std::vector<HostTensor> halves;
  std::vector<float> factors;
  bool scaled = false;
  for (const std::string& name : {Parts::name(block, "ssm_beta"), Parts::name(block, "ssm_alpha")}) {
    halves.push_back(weights.claim(name + ".weight", {parts.width(), sizes.heads}));
    const bool has_scale = weights.has(name + ".scale");
    factors.insert(factors.end(), sizes.heads, has_scale ? weights.read_vector(name + ".scale", 1)[0] : 1);
    weights.ignore(name + ".input_scale");
    scaled |= has_scale;
  }
  const Type type = halves[0].type == halves[1].type ? halves[0].type : Type::F32;
  const auto join = [=, decay = halves[1]](const HostTensor& beta) {
    HostTensor joined = stack(std::array{converted(beta, type), converted(decay, type)}, 2);
    joined.shape = both;
    return joined;
  };
  return {.weight = weights.matrix(halves[0], type, both, join),
          .scale = scaled ? weights.vector(make_f32_tensor(halves[0].name, both[1], std::move(factors))) : nullptr};
}

layer::DeltaNet read_delta_net(Parts& parts, int block, bool tiled) {
  const auto name = [&](std::string_view part) { return Parts::name(block, part); };
  const layer::DeltaNetSizes sizes = read_sizes(parts.settings());
  const int64_t taps = parts.settings().count("ssm.conv_kernel", kMaxTaps);
  require(taps > 1, "{} is 1, but a convolution needs 2", parts.settings().full_name("ssm.conv_kernel"));
  const std::vector<layer::Projection> mixed_and_gate = read_mixed_and_gate(parts, block, sizes);
  return {.index = block,
          .sizes = sizes,
          .op = {.epsilon = 1e-6F, .tiled = tiled},
          .mixed = mixed_and_gate[0],
          .gate = mixed_and_gate[1],
          .beta_and_decay = read_beta_and_decay(parts, block, sizes),
          .taps = parts.weights().vector(name("ssm_conv1d.weight"), {taps, sizes.channels()}),
          .decay_bias = parts.weights().vector(name("ssm_dt.bias"), sizes.heads),
          .decay_rate = parts.weights().vector(name("ssm_a"), sizes.heads),
          .norm = parts.inner_rms_norm(name("ssm_norm"), sizes.value_size),
          .output = parts.projection(name("ssm_out"), {sizes.values(), parts.width()})};
}

constexpr Checkpoint::Rename kNames[] = {
    {"layers.#.post_attention_layernorm", "blk.#.post_attention_norm"},
    {"layers.#.linear_attn.in_proj_qkvz", "blk.#.ssm_in"},
    {"layers.#.linear_attn.in_proj_qkv", "blk.#.attn_qkv"},
    {"layers.#.linear_attn.in_proj_z", "blk.#.attn_gate"},
    {"layers.#.linear_attn.in_proj_ba", "blk.#.ssm_ba"},
    {"layers.#.linear_attn.in_proj_b", "blk.#.ssm_beta"},
    {"layers.#.linear_attn.in_proj_a", "blk.#.ssm_alpha"},
    {"layers.#.linear_attn.conv1d", "blk.#.ssm_conv1d"},
    {"layers.#.linear_attn.dt_bias", "blk.#.ssm_dt.bias"},
    {"layers.#.linear_attn.A_log", "blk.#.ssm_a"},
    {"layers.#.linear_attn.norm", "blk.#.ssm_norm"},
    {"layers.#.linear_attn.out_proj", "blk.#.ssm_out"},
    {"layers.#.mlp.shared_expert_gate", "blk.#.ffn_gate_inp_shexp"},
    {"layers.#.mlp.shared_expert.gate_proj", "blk.#.ffn_gate_shexp"},
    {"layers.#.mlp.shared_expert.up_proj", "blk.#.ffn_up_shexp"},
    {"layers.#.mlp.shared_expert.down_proj", "blk.#.ffn_down_shexp"},
};

void convert_delta_tensors(Checkpoint& checkpoint) {
  checkpoint.change("blk.#.ssm_conv1d", [](const HostTensor& taps) {
    return make_f32_tensor(taps.name, {taps.shape[0], taps.shape.rows()}, to_floats(taps));
  });
  checkpoint.change("blk.#.ssm_a", [](const HostTensor& logarithms) {
    std::vector<float> rates = to_floats(logarithms);
    for (float& rate : rates) rate = -std::exp(rate);
    return make_f32_tensor(logarithms.name, logarithms.shape, std::move(rates));
  });
}

}  // namespace

std::vector<Selection> ungrouped_rows(const layer::DeltaNetSizes& sizes) {
  const int64_t key = sizes.key_size;
  const int64_t values = sizes.values() / sizes.key_heads;
  const auto part = [&](int64_t first, int64_t count) {
    return Stripes{first, count, sizes.key_heads, 2 * (key + values)};
  };
  return {{part(0, key), part(key, key), part(2 * key, values)}, {part(2 * key + values, values)}};
}

layer::Decoder assemble(Parts& parts, bool tiled) {
  // Text has the same position along every axis.
  for (const char* key : {"rope.dimension_sections", "rope.section_order"}) parts.settings().ignore(key);
  const AttentionForm attention{.rope = parts.rope(op::Rope::Pairing::halves), .head_norms = true, .gated = true};
  return parts.decoder([&](int i) {
    layer::Block block{.mixer_norm = parts.rms_norm(Parts::name(i, "attn_norm"))};
    if (parts.settings().is_in_pattern(i, "attention.recurrent_layers", "full_attention_interval", kPeriod)) {
      block.mixer = read_delta_net(parts, i, tiled);
    } else {
      block.mixer = parts.attention(i, attention);
    }
    block.feed_forward = read_feed_forward(parts, i, parts.rms_norm(Parts::name(i, "post_attention_norm")),
                                           {.gated_shared_expert = true});
    return block;
  });
}

layer::DeltaNetSizes convert(Checkpoint& checkpoint) {
  checkpoint.assume(R"({"head_dim": 256, "partial_rotary_factor": 0.25})");
  const Config& config = checkpoint.config();
  require_silu(config);
  convert_decoder(checkpoint, kNames);
  convert_rope(checkpoint, {rope_parameters(config), head_size_of(config), true});
  convert_delta_tensors(checkpoint);
  checkpoint.add_one_to_norms("blk.#.ssm_norm");
  if (config.has("moe_intermediate_size")) {
    convert_qwen_experts(checkpoint);
    checkpoint.set("expert_shared_feed_forward_length", config.count("shared_expert_intermediate_size"));
  }

  const uint32_t period = config.count("full_attention_interval", kPeriod);
  checkpoint.set("full_attention_interval", period);
  set_pattern(checkpoint, "attention.recurrent_layers", layers_of_type(config, "linear_attention", period), period);
  const uint32_t heads = config.count("linear_num_value_heads");
  const uint64_t values = uint64_t{heads} * config.count("linear_value_head_dim");
  checkpoint.set("ssm.conv_kernel", config.count("linear_conv_kernel_dim"));
  checkpoint.set("ssm.state_size", config.count("linear_key_head_dim"));
  checkpoint.set("ssm.group_count", config.count("linear_num_key_heads"));
  checkpoint.set("ssm.time_step_rank", heads);
  checkpoint.set("ssm.inner_size", static_cast<uint32_t>(std::min<uint64_t>(values, UINT32_MAX)));
  Settings settings = checkpoint.settings();
  return read_sizes(settings);
}

}  // namespace wayra::qwen_hybrid
