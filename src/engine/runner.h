#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "device/device.h"
#include "engine/layer_caches.h"
#include "engine/profile.h"
#include "engine/step_input.h"
#include "models/model.h"

namespace wayra {

// Slots are numbered in 32 bits.
inline constexpr int kMaxCacheTokens = 1 << 30;

struct RunnerOptions {
  int context = 0;        // the most tokens in one sequence
  int pages = 0;          // in the cache, numbered from 0; 0 is enough for one sequence
  int max_sequences = 1;  // in a step
  int max_outputs = 1;    // rows of logits in a step; raised to `max_sequences`
  CacheTypes cache_types;
  int window_pages = 0;  // for windowed layers; with 0 they use the others' pages, and keep every token
  int state_slots = 1;   // for recurrent layers

  CacheSizes cache_sizes() const { return {cache_types, pages, window_pages, state_slots}; }
  int max_tokens(int prefill_chunk) const;  // in a step
};

// The outputs of a queued step, numbered through its sequences in order. Asking for one waits for the step.
class StepResult {
 public:
  void wait();
  int32_t token(int output);            // of a sampled output; may be kInvalidLogits
  std::span<float> logits(int output);  // of any other, or one that `wants_logits`

 private:
  friend class Runner;

  struct Download {
    std::future<std::vector<std::byte>> queued;
    std::vector<std::byte> bytes;
    int first = 0, end = 0;  // outputs

    std::byte* data();
  };

  Download* find_logits(int output);

  Download tokens_;
  std::vector<Download> logits_;  // of each run of adjacent outputs
  size_t vocabulary_ = 0;
  bool awaits_masks_ = false;
};

// Runs steps of one model on its device. All device memory is taken here, at load.
class Runner {
 public:
  Runner(const Model& model, Device& device, const RunnerOptions& options);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  const RunnerOptions& options() const { return options_; }
  int max_tokens() const { return max_tokens_; }  // in a step

  // Compiles the largest steps now, so that the back end takes its own workspace and tells what it declines.
  void prepare();

  // Queues one step. `input` may be reused at once.
  StepResult run(const StepInput& input);

  // Queues the sampling of a step in which a sampled sequence has a `mask`, and does nothing for any other. No step may
  // be queued in between. `masks` has rows of `mask_words`, up to `max_sequences` of them.
  void apply_masks(StepResult& result, std::span<const uint32_t> masks);

  // As StepResult::logits, but fetches them if the step did not. Then it must be the last one queued.
  std::span<float> logits(StepResult& result, int output);

  // Stores a value for each token of the vocabulary, in a row below `max_sequences`.
  void set_bias(int row, std::span<const float> bias);

  // Of device memory, besides the cache.
  size_t working_bytes() const {
    return inputs_->bytes() + logits_->bytes() + biases_->bytes() + masks_->bytes() + scratch_->bytes();
  }

  // Bytes of weights and cache that the steps so far had to read.
  size_t bytes_read() const { return bytes_read_; }

  // While `profile` is set, steps run one kernel at a time and are added to it.
  void set_profile(Profile* profile) { profile_ = profile; }

 private:
  struct Compiled {
    StepShape shape;
    Program program;
    std::unique_ptr<Executable> executable;
    std::vector<Traffic> traffic;
    std::unique_ptr<Executable> masked_sampling;
  };

  StepShape largest(Phase phase) const;
  StepShape check(const StepInput& input) const;
  Tensor input_words(Graph& graph, size_t first, const Shape& extents) const;
  void build(Graph& graph, const StepShape& shape) const;
  void build_sampling(Graph& graph, Tensor logits, const StepShape& shape) const;
  void build_masked_sampling(Graph& graph, const StepShape& shape) const;
  size_t scratch_bytes(const StepShape& shape) const;
  Compiled& compiled(const StepShape& shape);
  StepResult download(const StepInput& input, const StepShape& shape);
  void download_tokens(StepResult& result, int outputs);
  void upload_masks(std::span<const uint32_t> masks);
  void download_logits(StepResult& result, int first, int end);
  void wait_for_device();

  const Model& model_;
  Device& device_;
  RunnerOptions options_;
  int max_tokens_;
  InputPacker packer_;
  LayerCaches caches_;
  std::unique_ptr<Buffer> inputs_, logits_, biases_, masks_, scratch_;
  std::vector<uint32_t> uploaded_masks_;  // what `masks_` begins with
  std::list<Compiled> compiled_;          // the last used first
  size_t bytes_read_ = 0;
  Profile* profile_ = nullptr;
};

}  // namespace wayra
