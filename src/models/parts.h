#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/layers.h"
#include "models/rope_scaling.h"
#include "models/settings.h"
#include "models/weights.h"

namespace wayra {

enum class Bias : uint8_t { if_present, required, none };

// How a family's attention differs from Llama's.
struct AttentionForm {
  std::optional<layer::Rope> rope;
  Bias bias = Bias::if_present;
  bool head_norms = false;  // on q and k
  bool gated = false;       // each head of q's projection is followed by that head's gate
  bool keys_may_be_values = false;
  int window_period = 0;  // as in Settings::is_in_pattern
  int64_t default_window = 0;
  std::optional<int64_t> head_size;  // if not Parts::head_size
  std::optional<int> lender;
};

// Makes layers from a file's settings and tensors, under the names that GGUF gives them in every family.
// A `block` is the index of one of the model's layers.
class Parts {
 public:
  Parts(Settings& settings, Weights& weights, bool causal);

  Settings& settings() { return settings_; }
  Weights& weights() { return weights_; }
  int blocks() const { return blocks_; }
  int64_t context() const { return context_; }
  int64_t width() const { return width_; }
  int64_t head_size(const std::string& key_suffix = "");

  // "blk.3.attn_norm"
  static std::string name(int block, std::string_view part);

  const Weight* token_embedding();
  const Weight* position_embedding();
  const Weight* type_embedding();  // null if the file has none

  // From here on, the residual stream holds the model's values over `scale`. Norms of it do not mind, so a factor on
  // the stream, or on all that is added to it, costs no step.
  void set_stream_scale(double scale) { stream_scale_ = scale; }

  // Of the residual stream, with `factor` folded into its weight. `name` is the tensor's, less ".weight".
  layer::Norm rms_norm(const std::string& name, double factor = 1);
  layer::Norm layer_norm(const std::string& name);
  // Of anything else.
  layer::Norm inner_rms_norm(const std::string& name, int64_t length, double factor = 1);
  float rms_epsilon();

  // The tensor of that whole name, times `factor`.
  const Weight* scaled_vector(const std::string& name, int64_t length, double factor);

  // A `shape` is {inputs, outputs}, or {inputs, outputs, experts}.
  layer::Projection projection(const std::string& name, const Shape& shape, Bias bias = Bias::if_present);
  std::vector<layer::Projection> split_projection(const std::string& name, const Shape& shape,
                                                  const std::vector<Selection>& parts, Bias bias = Bias::if_present);

  layer::Rope rope(op::Rope::Pairing pairing, const YarnForm& yarn = {});
  layer::Rope rope(op::Rope::Pairing pairing, RopeTable table);

  // 0 for a block without one.
  int window(int block, const AttentionForm& form);

  layer::Attention attention(int block, const AttentionForm& form);

  // Of the tensors "ffn_gate", "ffn_up" and "ffn_down", each with `suffix`.
  layer::FeedForward gated_mlp(int block, layer::Activation activation = silu);
  layer::FeedForward gated_mlp(int block, layer::Activation activation, int64_t hidden, const std::string& suffix,
                               Bias bias);
  layer::FeedForward gelu_mlp(int block, layer::Activation form = gelu);

  // The embedding's own matrix, unless the file has another.
  layer::Projection output(const Weight* token_embedding);

  // The embedding, each block, an RMS norm with `logit_factor` folded in, and the output.
  layer::Decoder decoder(const std::function<layer::Block(int block)>& make_block, double logit_factor = 1);

  std::optional<layer::Classifier> classifier();

 private:
  const Weight* output_scale(const std::string& name, int64_t experts);
  std::vector<layer::Projection> query_key_value(int block, const AttentionForm& form, const layer::Attention& layer);

  Settings& settings_;
  Weights& weights_;
  bool causal_;
  int blocks_;
  int64_t context_, width_;
  double stream_scale_ = 1;
};

}  // namespace wayra
