#pragma once

#include <cstddef>
#include <future>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/encoder_input.h"
#include "engine/profile.h"
#include "engine/step_input.h"
#include "models/model.h"
#include "plan/plan.h"

namespace wayra {

// Runs steps of an encoder on its device. A step holds whole inputs and leaves nothing behind, so all layers share one
// small KV cache.
class EncoderRunner {
 public:
  EncoderRunner(const Model& model, Device& device, Pooling pooling, int context, Type cache_type);
  EncoderRunner(const EncoderRunner&) = delete;
  EncoderRunner& operator=(const EncoderRunner&) = delete;
  ~EncoderRunner();

  int width() const { return width_; }
  int rows(const EncoderInput& input) const { return every_row_ ? static_cast<int>(input.tokens.size()) : 1; }

  // How many of the first inputs one step takes.
  size_t fitting(std::span<const EncoderInput> inputs) const;

  // Queues one step of checked inputs, and gives the F32 rows of each in turn.
  std::future<std::vector<std::byte>> run(std::span<const EncoderInput> inputs);

  size_t bytes_read() const { return bytes_read_; }
  void set_profile(Profile* profile) { profile_ = profile; }

 private:
  struct Compiled {
    Program program;
    std::unique_ptr<Executable> executable;
  };

  StepShape shape_of(int tokens, int sequences) const;
  Plan plan(const StepShape& shape) const;
  const Compiled& compiled(const StepShape& shape);
  void forget_compiled();

  const Model& model_;
  Device& device_;
  Pooling pooling_;
  bool every_row_;
  Type cache_type_;
  int width_, max_tokens_, max_sequences_;
  std::vector<int32_t> pages_;
  InputPacker packer_;
  std::unique_ptr<Buffer> keys_, values_, inputs_, token_types_, rows_, scratch_;
  std::map<std::pair<int, int>, Compiled> compiled_;  // by tokens and sequences
  size_t bytes_read_ = 0;
  Profile* profile_ = nullptr;
};

}  // namespace wayra
