// Gemma 4: Gemma 3 with wider heads in its full layers, normed values, and a factor after each block. The small models
// give each block an embedding of its own, and their last blocks borrow a cache. One has experts beside its MLP.

#include <array>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "models/experts.h"
#include "models/families/gemma.h"

namespace wayra {
namespace {

constexpr int kWindowPeriod = 6;
constexpr std::string_view kInputSize = "embedding_length_per_layer_input";

// What the block makes of the stream, before the norm that follows.
std::function<Tensor(const Tensor&)> mlp_and_experts(Parts& parts, int block) {
  const auto name = [&](std::string_view part) { return Parts::name(block, part); };
  const bool mixed = has_experts(parts, block);
  const layer::Norm norm = parts.rms_norm(name("ffn_norm"));
  const layer::FeedForward mlp = parts.gated_mlp(block, gelu);
  if (!mixed) return [=](const Tensor& x) { return mlp(norm(x)); };

  const int64_t width = parts.width();
  const layer::Norm router_norm{norm.op, parts.scaled_vector(name("ffn_gate_inp.scale"), width, 1 / std::sqrt(width))};
  layer::Experts experts = read_experts(parts, block, parts.rms_norm(name("pre_ffw_norm_2")), {.activation = gelu});
  experts.router_norm = router_norm;
  const layer::Norm after_mlp = parts.inner_rms_norm(name("post_ffw_norm_1"), width);
  const layer::Norm after_experts = parts.inner_rms_norm(name("post_ffw_norm_2"), width);
  return [=](const Tensor& x) {
    const Tensor dense = after_mlp(mlp(norm(x)));
    return dense + after_experts(experts(x));
  };
}

layer::Sublayer block_input(Parts& parts, int block, int64_t size) {
  const layer::Projection gate = parts.projection(Parts::name(block, "inp_gate"), {parts.width(), size});
  const layer::Projection up = parts.projection(Parts::name(block, "proj"), {size, parts.width()});
  const layer::Norm after = parts.inner_rms_norm(Parts::name(block, "post_norm"), parts.width());
  return [=](const Tensor& x, const layer::Pass& pass) {
    const Tensor own = reshape(slice(*pass.block_inputs, 1, block, 1), {size, pass.batch.tokens.shape[0]});
    const Tensor needed = pass.needed_rows(own, block);
    return x + after(up(gelu(gate(x)) * needed));
  };
}

// (norm(projection(embedded) / sqrt(width)) + table row * sqrt(size)) / sqrt(2), with the factors moved into the norm.
void prepare_block_inputs(Parts& parts, int64_t size, layer::Decoder& model) {
  const int64_t blocks = parts.blocks();
  const Weight* table =
      parts.weights().matrix("per_layer_token_embd.weight", {size * blocks, model.token_embedding->shape[1]});
  const layer::Projection projection = parts.projection("per_layer_model_proj", {parts.width(), size * blocks});
  layer::Norm norm = parts.inner_rms_norm("per_layer_proj_norm", size, 1 / std::numbers::sqrt2);
  norm.op.epsilon *= static_cast<float>(parts.width());
  model.prepare = [=](const Tensor& embedded, layer::Pass& pass) {
    const Shape shape(size, blocks, embedded.shape[1]);
    const Tensor rows = scale(table->rows(pass.batch.tokens), std::sqrt(static_cast<float>(size) / 2));
    pass.block_inputs = reshape(rows, shape) + norm(reshape(projection(embedded), shape));
  };
}

class Blocks {
 public:
  Blocks(Parts& parts, int64_t input_size)
      : parts_(parts),
        input_size_(input_size),
        owners_(parts.blocks() - parts.settings().choice("attention.shared_kv_layers", parts.blocks(), 0)) {
    constexpr auto kPairing = op::Rope::Pairing::halves;
    forms_[0] = {
        .rope = parts.rope(kPairing), .head_norms = true, .keys_may_be_values = true, .window_period = kWindowPeriod};
    forms_[1] = forms_[0];
    forms_[1].head_size = parts.head_size("_swa");
    forms_[1].rope = parts.rope(kPairing, read_window_rope_table(parts.settings(), *forms_[1].head_size));
  }

  // In order.
  layer::Block make(int block) {
    const auto after = [&](std::string_view part) {
      return parts_.inner_rms_norm(Parts::name(block, part), parts_.width(), 1 / stream_scale_);
    };
    layer::Block made{parts_.rms_norm(Parts::name(block, "attn_norm")), attention(block), after("post_attention_norm")};
    const auto feed_forward = mlp_and_experts(parts_, block);
    const layer::Norm after_feed_forward = after("post_ffw_norm");
    const layer::Sublayer add_input = input_size_ > 0 ? block_input(parts_, block, input_size_) : nullptr;
    made.feed_forward = [=, factor = take_factor(block)](const Tensor& x, const layer::Pass& pass) {
      Tensor y = x + after_feed_forward(feed_forward(x));
      if (add_input) y = add_input(y, pass);
      return factor != 1 ? scale(y, factor) : y;
    };
    return made;
  }

 private:
  // A block that borrows takes the last cache of its kind.
  layer::Attention attention(int block) {
    const size_t kind = parts_.window(block, forms_[0]) > 0 ? 1 : 0;
    AttentionForm form = forms_[kind];
    const std::optional<layer::Attention>& owner = last_owners_[kind];
    if (block >= owners_) {
      require(owner.has_value(), "layer {} shares a cache, but no earlier layer has one of its kind", block);
      form.lender = owner->index;
    }
    layer::Attention layer = parts_.attention(block, form);
    layer.op.scale = static_cast<float>(parts_.settings().positive_if_set("attention.scale", 1));
    layer.value_norm = layer::Norm{{.centered = false, .epsilon = parts_.rms_epsilon()}};
    require(!form.lender || layer.cache_heads == owner->cache_heads,
            "layer {} shares a cache that has another number of heads", block);
    if (!form.lender) last_owners_[kind] = layer;
    return layer;
  }

  // What the stream must be multiplied by after this block. Where only norms read it, that can wait until the factors
  // have grown far enough from 1 to threaten the range of its squares.
  float take_factor(int block) {
    constexpr double kFarthest = 1024;
    const std::string name = Parts::name(block, "layer_output_scale.weight");
    const double due = stream_scale_ * (parts_.weights().has(name) ? parts_.weights().read_vector(name, 1)[0] : 1);
    const bool waits = input_size_ == 0 && due > 1 / kFarthest && due < kFarthest;
    stream_scale_ = waits ? due : 1;
    parts_.set_stream_scale(stream_scale_);
    return waits ? 1 : static_cast<float>(due);
  }

  Parts& parts_;
  int64_t input_size_;
  int64_t owners_;                      // the first blocks, which have a cache of their own
  std::array<AttentionForm, 2> forms_;  // full and windowed
  std::array<std::optional<layer::Attention>, 2> last_owners_;
  double stream_scale_ = 1;
};

layer::Decoder assemble(Parts& parts) {
  if (!parts.settings().is_set("expert_count")) parts.settings().ignore("expert_");
  const int64_t input_size = parts.settings().choice(kInputSize, kMaxExtent, 0);
  Blocks blocks(parts, input_size);
  layer::Decoder model = gemma::decoder(parts, [&](int block) { return blocks.make(block); });
  if (input_size > 0) prepare_block_inputs(parts, input_size, model);
  return model;
}

}  // namespace

extern const Family kGemma4{
    "gemma4", {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"}, assemble, gemma::convert_fourth};

}  // namespace wayra
