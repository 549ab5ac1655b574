#include "models/parts.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace wayra {

Parts::Parts(Settings& settings, Weights& weights, bool causal)
    : settings_(settings),
      weights_(weights),
      causal_(causal),
      blocks_(static_cast<int>(settings.count("block_count", kMaxLayers))),
      context_(settings.count("context_length", kMaxContext)),
      width_(settings.count("embedding_length", kMaxExtent)) {
  require(settings.flag("attention.causal", causal) == causal, "{} is {}, which this family does not implement",
          settings.full_name("attention.causal"), !causal);
  // The last blocks may only draft further tokens.
  for (int64_t left = settings.choice("nextn_predict_layers", blocks_, 0); left > 0; --left) {
    weights.ignore(name(--blocks_, ""));
  }
}

int64_t Parts::head_size(const std::string& key_suffix) {
  const int64_t even_share = width_ / settings_.layer_count("attention.head_count", 0);
  const int64_t size = settings_.count("attention.key_length" + key_suffix, kMaxHeadSize, even_share);
  const std::string value_key = "attention.value_length" + key_suffix;
  const int64_t value_size = settings_.count(value_key, kMaxHeadSize, size);
  require(value_size == size, "{} is {} but keys have {}; this family does not implement heads of two sizes",
          settings_.full_name(value_key), value_size, size);
  return size;
}

std::string Parts::name(int block, std::string_view part) { return fmt::format("blk.{}.{}", block, part); }

const Weight* Parts::token_embedding() {
  const int64_t vocabulary = settings_.count("vocab_size", kMaxExtent, weights_.shape("token_embd.weight")[1]);
  return weights_.matrix("token_embd.weight", {width_, vocabulary});
}

const Weight* Parts::position_embedding() { return weights_.matrix("position_embd.weight", {width_, context_}); }

const Weight* Parts::type_embedding() {
  const std::string name = "token_types.weight";
  return weights_.has(name) ? weights_.matrix(name, {width_, weights_.shape(name)[1]}) : nullptr;
}

float Parts::rms_epsilon() { return static_cast<float>(settings_.positive("attention.layer_norm_rms_epsilon")); }

const Weight* Parts::scaled_vector(const std::string& name, int64_t length, double factor) {
  if (factor == 1) return weights_.vector(name, length);
  std::vector<float> values = weights_.read_vector(name, length);
  for (float& value : values) value = static_cast<float>(value * factor);
  return weights_.vector(make_f32_tensor(name, length, std::move(values)));
}

layer::Norm Parts::inner_rms_norm(const std::string& name, int64_t length, double factor) {
  return {{.centered = false, .epsilon = rms_epsilon()}, scaled_vector(name + ".weight", length, factor)};
}

layer::Norm Parts::rms_norm(const std::string& name, double factor) {
  layer::Norm norm = inner_rms_norm(name, width_, factor);
  norm.op.epsilon = static_cast<float>(norm.op.epsilon / (stream_scale_ * stream_scale_));
  return norm;
}

layer::Norm Parts::layer_norm(const std::string& name) {
  const auto epsilon = static_cast<float>(settings_.positive("attention.layer_norm_epsilon"));
  return {{.centered = true, .epsilon = epsilon},
          weights_.vector(name + ".weight", width_),
          weights_.vector(name + ".bias", width_)};
}

layer::Rope Parts::rope(op::Rope::Pairing pairing, const YarnForm& yarn) {
  return rope(pairing, read_rope_table(settings_, weights_, head_size(), yarn));
}

layer::Rope Parts::rope(op::Rope::Pairing pairing, RopeTable table) {
  const Shape pairs = std::ssize(table.frequencies);
  const auto load = [&](std::vector<float>& values) {
    return values.empty() ? nullptr : weights_.vector(make_f32_tensor("", pairs, std::move(values)));
  };
  return {{pairing, table.magnitude}, load(table.frequencies), load(table.long_frequencies), table.original_context};
}

// NVFP4 files keep one factor for each matrix. The one for its input serves only kernels that quantize that too.
const Weight* Parts::output_scale(const std::string& name, int64_t experts) {
  weights_.ignore(name + ".input_scale");
  if (!weights_.has(name + ".scale")) return nullptr;
  HostTensor scale = weights_.claim(name + ".scale", experts);
  scale.shape = {1, experts};
  return weights_.vector(std::move(scale));
}

layer::Projection Parts::projection(const std::string& name, const Shape& shape, Bias bias) {
  const bool biased = bias == Bias::required || (bias == Bias::if_present && weights_.has(name + ".bias"));
  return {weights_.matrix(name + ".weight", shape),
          biased ? weights_.vector(name + ".bias", {shape[1], shape[2]}) : nullptr, output_scale(name, shape[2])};
}

std::vector<layer::Projection> Parts::split_projection(const std::string& name, const Shape& shape,
                                                       const std::vector<Selection>& parts, Bias bias) {
  const HostTensor& matrix = weights_.claim(name + ".weight", shape);
  const bool biased = bias == Bias::required || (bias == Bias::if_present && weights_.has(name + ".bias"));
  const HostTensor* biases = biased ? &weights_.claim(name + ".bias", {shape[1], shape[2]}) : nullptr;
  const Weight* scale = output_scale(name, shape[2]);
  std::vector<layer::Projection> projections;
  projections.reserve(parts.size());
  for (const Selection& outputs : parts) {
    projections.push_back({weights_.matrix_rows(matrix, outputs),
                           biased ? weights_.vector(select(*biases, 0, outputs)) : nullptr, scale});
  }
  return projections;
}

int Parts::window(int block, const AttentionForm& form) {
  if (!causal_) return 0;
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  // No sequence is longer than this, so a wider window means the same, and would overflow an int of pages or positions.
  constexpr int64_t kWidest = 1 << 30;
  const int64_t size =
      std::min(settings_.choice("attention.sliding_window", kMaxContext + 1, form.default_window), kWidest);
  return settings_.is_in_pattern(block, kPattern, kPattern, form.window_period) ? static_cast<int>(size) : 0;
}

std::vector<layer::Projection> Parts::query_key_value(int block, const AttentionForm& form,
                                                      const layer::Attention& layer) {
  const int64_t size = layer.head_size;
  const int64_t queries = layer.heads * size * (form.gated ? 2 : 1);
  const int64_t keys = layer.cache_heads * size;
  // Attention needs the heads of q side by side, so their gates go after them all.
  const Selection query_rows = form.gated
                                   ? Selection{{0, size, layer.heads, 2 * size}, {size, size, layer.heads, 2 * size}}
                                   : Selection{{0, queries}};
  if (const std::string joined = name(block, "attn_qkv");
      weights_.has(joined + ".weight") || weights_.has(joined + ".bias")) {
    const Shape shape(width_, queries + 2 * keys);
    if (form.lender) return split_projection(joined, shape, {query_rows}, form.bias);
    if (!form.gated) return {projection(joined, shape, form.bias)};
    return split_projection(joined, shape, {query_rows, {{queries, keys}}, {{queries + keys, keys}}}, form.bias);
  }

  const std::string query = name(block, "attn_q");
  std::vector qkv{form.gated ? split_projection(query, {width_, queries}, {query_rows}, form.bias)[0]
                             : projection(query, {width_, queries}, form.bias)};
  if (form.lender) {
    // Some files keep these all the same.
    for (const char* unused : {"attn_k.", "attn_v."}) weights_.ignore(name(block, unused));
    return qkv;
  }
  qkv.push_back(projection(name(block, "attn_k"), {width_, keys}, form.bias));
  if (!form.keys_may_be_values || weights_.has(name(block, "attn_v.weight"))) {
    qkv.push_back(projection(name(block, "attn_v"), {width_, keys}, form.bias));
  }
  return qkv;
}

layer::Attention Parts::attention(int block, const AttentionForm& form) {
  const int64_t heads = settings_.layer_count("attention.head_count", block);
  const int64_t cache_heads = settings_.layer_count("attention.head_count_kv", block, heads);
  require(heads % cache_heads == 0, "{} is {}, which does not divide the {} query heads",
          settings_.full_name("attention.head_count_kv"), cache_heads, heads);

  layer::Attention layer{.index = block,
                         .head_size = form.head_size ? *form.head_size : head_size(),
                         .heads = heads,
                         .cache_heads = cache_heads,
                         .lender = form.lender,
                         .gated = form.gated,
                         .rope = form.rope};
  layer.op.scale = static_cast<float>(settings_.positive_if_set("attention.scale", 1 / std::sqrt(layer.head_size)));
  layer.op.window = window(block, form);
  layer.op.causal = causal_;
  layer.qkv = query_key_value(block, form, layer);
  if (form.head_norms) {
    layer.query_norm = inner_rms_norm(name(block, "attn_q_norm"), layer.head_size);
    if (!form.lender) layer.key_norm = inner_rms_norm(name(block, "attn_k_norm"), layer.head_size);
    if (form.lender) weights_.ignore(name(block, "attn_k_norm."));
  }
  layer.output = projection(name(block, "attn_output"), {heads * layer.head_size, width_}, form.bias);
  return layer;
}

layer::FeedForward Parts::gated_mlp(int block, layer::Activation activation) {
  return gated_mlp(block, activation, settings_.layer_count("feed_forward_length", block), "", Bias::if_present);
}

layer::FeedForward Parts::gated_mlp(int block, layer::Activation activation, int64_t hidden, const std::string& suffix,
                                    Bias bias) {
  return {.activation = activation,
          .gate = projection(name(block, "ffn_gate" + suffix), {width_, hidden}, bias),
          .up = projection(name(block, "ffn_up" + suffix), {width_, hidden}, bias),
          .down = projection(name(block, "ffn_down" + suffix), {hidden, width_}, bias)};
}

layer::FeedForward Parts::gelu_mlp(int block, layer::Activation form) {
  const int64_t hidden = settings_.layer_count("feed_forward_length", block);
  return {.activation = form,
          .up = projection(name(block, "ffn_up"), {width_, hidden}, Bias::required),
          .down = projection(name(block, "ffn_down"), {hidden, width_}, Bias::required)};
}

layer::Projection Parts::output(const Weight* token_embedding) {
  if (!weights_.has("output.weight")) return {token_embedding};
  return projection("output", token_embedding->shape);
}

layer::Decoder Parts::decoder(const std::function<layer::Block(int block)>& make_block, double logit_factor) {
  layer::Decoder model{.token_embedding = token_embedding()};
  for (int block = 0; block < blocks_; ++block) model.blocks.push_back(make_block(block));
  model.output_norm = rms_norm("output_norm", logit_factor);
  model.output = output(model.token_embedding);
  require(logit_factor == 1 || model.output.bias == nullptr, "output.bias has no place beside a scale on the logits");
  return model;
}

std::optional<layer::Classifier> Parts::classifier() {
  std::optional<layer::Projection> pooler;
  if (weights_.has("cls.weight")) pooler = projection("cls", {width_, width_});
  if (!weights_.has("cls.output.weight")) return std::nullopt;
  return layer::Classifier{pooler, projection("cls.output", {width_, weights_.shape("cls.output.weight")[1]})};
}

}  // namespace wayra
