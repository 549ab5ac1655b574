#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/encoder_input.h"
#include "engine/encoder_runner.h"
#include "models/model.h"

namespace wayra {

struct EmbedderOptions {
  std::optional<Pooling> pooling;  // the model's own if absent
  int context = 0;                 // the most tokens in one input; 0 is the model's own
  Type cache_type = Type::F16;     // of keys and values
};

// Runs an encoder (see ModelInfo::encoder) over many inputs at once. One thread at a time calls `embed` and `score`;
// any thread may call the const functions. All device memory is taken here, at load.
class Embedder {
 public:
  Embedder(const Model& model, Device& device, const EmbedderOptions& options = {});

  Pooling pooling() const { return pooling_; }
  int context() const { return context_; }
  int width() const { return runner_.width(); }  // of a row of results

  // Throws an Error that names the cause if an input is empty, too long or holds an unknown id. Nothing is ever cut.
  void check(std::span<const EncoderInput> inputs) const;

  // For each input, one row; or one for each token, end to end, if the pooling is `none`. Checks the inputs first.
  // `norm` scales a pooled row as llama.cpp's embd_normalize does: -1 not at all, 0 so that its largest value is 32760,
  // and otherwise to 1 in that p-norm. If absent it is 2, or -1 for a model that says so.
  // Throws an Error if the pooling is `rank`. `before_step` may throw, to end the work.
  std::vector<std::vector<float>> embed(std::span<const EncoderInput> inputs, std::optional<int> norm = std::nullopt,
                                        const std::function<void()>& before_step = {});

  // The classifier's logit for each pair. Checks the inputs first, and throws an Error unless the pooling is `rank`.
  std::vector<float> score(std::span<const EncoderInput> pairs);

  EncoderRunner& runner() { return runner_; }

 private:
  std::vector<std::vector<float>> pooled(std::span<const EncoderInput> inputs,
                                         const std::function<void()>& before_step = {});

  const ModelInfo& model_;
  Pooling pooling_;
  int context_;
  EncoderRunner runner_;
};

}  // namespace wayra
