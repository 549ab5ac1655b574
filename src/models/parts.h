#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "models/layers.h"
#include "models/settings.h"
#include "models/weights.h"

namespace wayra {

enum class Bias : uint8_t { if_present, required };

// Makes layers from a file's settings and tensors, under the names that GGUF gives them in every family.
// A `block` is the index of one of the model's layers.
class Parts {
 public:
  Parts(Settings& settings, Weights& weights, bool causal);

  int blocks() const { return blocks_; }
  int64_t context() const { return context_; }

  // "blk.3.attn_norm"
  static std::string name(int block, std::string_view part);

  const Weight* token_embedding();
  const Weight* position_embedding();
  const Weight* type_embedding();  // null if the file has none

  layer::Norm rms_norm(const std::string& name);
  layer::Norm head_rms_norm(const std::string& name);
  layer::Norm layer_norm(const std::string& name);

  // One for the whole model.
  layer::Rope rope(op::Rope::Pairing pairing);

  layer::Attention attention(int block, const std::optional<layer::Rope>& rope, Bias bias);
  layer::FeedForward swiglu(int block);
  layer::FeedForward gelu_mlp(int block, Tensor (*form)(const Tensor&) = gelu);

  // The embedding's own matrix, unless the file has another.
  layer::Projection output(const Weight* token_embedding);

  std::optional<layer::Classifier> classifier();

 private:
  layer::Norm rms_norm(const std::string& name, int64_t length);
  layer::Projection projection(const std::string& name, int64_t inputs, int64_t outputs, Bias bias);

  Settings& settings_;
  Weights& weights_;
  bool causal_;
  int blocks_;
  int64_t context_, width_, head_size_;
};

}  // namespace wayra
