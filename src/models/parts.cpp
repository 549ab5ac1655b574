#include "models/parts.h"

#include <cmath>

#include "base/error.h"
#include "models/rope_scaling.h"

namespace wayra {
namespace {

int64_t read_head_size(Settings& settings, int64_t width) {
  const int64_t even_share = width / settings.layer_count("attention.head_count", 0);
  const int64_t head_size = settings.count("attention.key_length", kMaxHeadSize, even_share);
  const int64_t value_size = settings.count("attention.value_length", kMaxHeadSize, head_size);
  require(value_size == head_size, "{} is {} but keys have {}; heads of two sizes are not implemented",
          settings.full_name("attention.value_length"), value_size, head_size);
  return head_size;
}

}  // namespace

Parts::Parts(Settings& settings, Weights& weights, bool causal)
    : settings_(settings),
      weights_(weights),
      causal_(causal),
      blocks_(static_cast<int>(settings.count("block_count", kMaxLayers))),
      context_(settings.count("context_length", kMaxContext)),
      width_(settings.count("embedding_length", kMaxExtent)),
      head_size_(read_head_size(settings, width_)) {
  // Said here, since the first sign would otherwise be a missing tensor.
  require(!settings.is_set("expert_count"), "the model sets {}; mixtures of experts are not implemented",
          settings.full_name("expert_count"));
  require(settings.flag("attention.causal", causal) == causal, "{} is {}, which this family does not implement",
          settings.full_name("attention.causal"), !causal);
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

layer::Norm Parts::rms_norm(const std::string& name, int64_t length) {
  const auto epsilon = static_cast<float>(settings_.positive("attention.layer_norm_rms_epsilon"));
  return {{.centered = false, .epsilon = epsilon}, weights_.vector(name + ".weight", length)};
}

layer::Norm Parts::rms_norm(const std::string& name) { return rms_norm(name, width_); }
layer::Norm Parts::head_rms_norm(const std::string& name) { return rms_norm(name, head_size_); }

layer::Norm Parts::layer_norm(const std::string& name) {
  const auto epsilon = static_cast<float>(settings_.positive("attention.layer_norm_epsilon"));
  return {{.centered = true, .epsilon = epsilon},
          weights_.vector(name + ".weight", width_),
          weights_.vector(name + ".bias", width_)};
}

layer::Rope Parts::rope(op::Rope::Pairing pairing) {
  RopeTable table = read_rope_table(settings_, weights_, head_size_, context_);
  return {{pairing, table.magnitude}, weights_.computed_vector(std::move(table.frequencies))};
}

layer::Projection Parts::projection(const std::string& name, int64_t inputs, int64_t outputs, Bias bias) {
  const bool biased = bias == Bias::required || weights_.has(name + ".bias");
  return {weights_.matrix(name + ".weight", {inputs, outputs}),
          biased ? weights_.vector(name + ".bias", outputs) : nullptr};
}

layer::Attention Parts::attention(int block, const std::optional<layer::Rope>& rope, Bias bias) {
  const int64_t heads = settings_.layer_count("attention.head_count", block);
  const int64_t cache_heads = settings_.layer_count("attention.head_count_kv", block, heads);
  require(heads % cache_heads == 0, "{} is {}, which does not divide the {} query heads",
          settings_.full_name("attention.head_count_kv"), cache_heads, heads);

  layer::Attention layer{
      .index = block, .head_size = head_size_, .heads = heads, .cache_heads = cache_heads, .rope = rope};
  const bool scaled = settings_.is_set("attention.scale");
  layer.op.scale = static_cast<float>(scaled ? settings_.positive("attention.scale") : 1 / std::sqrt(head_size_));
  layer.op.causal = causal_;
  if (causal_ && settings_.is_set("attention.sliding_window")) {
    layer.op.window = static_cast<int>(settings_.count("attention.sliding_window", kMaxContext));
  }

  const auto from_input = [&](std::string_view part, int64_t part_heads) {
    return projection(name(block, part), width_, part_heads * head_size_, bias);
  };
  if (weights_.has(name(block, "attn_qkv.weight")) || weights_.has(name(block, "attn_qkv.bias"))) {
    layer.qkv = {from_input("attn_qkv", heads + 2 * cache_heads)};
  } else {
    layer.qkv = {from_input("attn_q", heads), from_input("attn_k", cache_heads), from_input("attn_v", cache_heads)};
  }
  layer.output = projection(name(block, "attn_output"), heads * head_size_, width_, bias);
  return layer;
}

layer::FeedForward Parts::swiglu(int block) {
  const int64_t hidden = settings_.layer_count("feed_forward_length", block);
  return {.activation = silu,
          .gate = projection(name(block, "ffn_gate"), width_, hidden, Bias::if_present),
          .up = projection(name(block, "ffn_up"), width_, hidden, Bias::if_present),
          .down = projection(name(block, "ffn_down"), hidden, width_, Bias::if_present)};
}

layer::FeedForward Parts::gelu_mlp(int block, Tensor (*form)(const Tensor&)) {
  const int64_t hidden = settings_.layer_count("feed_forward_length", block);
  return {.activation = form,
          .up = projection(name(block, "ffn_up"), width_, hidden, Bias::required),
          .down = projection(name(block, "ffn_down"), hidden, width_, Bias::required)};
}

layer::Projection Parts::output(const Weight* token_embedding) {
  if (!weights_.has("output.weight")) return {token_embedding};
  return projection("output", width_, token_embedding->shape[1], Bias::if_present);
}

std::optional<layer::Classifier> Parts::classifier() {
  std::optional<layer::Projection> pooler;
  if (weights_.has("cls.weight")) pooler = projection("cls", width_, width_, Bias::if_present);
  if (!weights_.has("cls.output.weight")) return std::nullopt;
  const int64_t labels = weights_.shape("cls.output.weight")[1];
  return layer::Classifier{pooler, projection("cls.output", width_, labels, Bias::if_present)};
}

}  // namespace wayra
