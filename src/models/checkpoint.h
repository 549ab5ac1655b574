#pragma once

#include <span>
#include <string_view>

#include "formats/model_file.h"
#include "models/config.h"

namespace wayra {

// A Hugging Face model on its way to becoming the GGUF that llama.cpp's converter would write.
class Checkpoint {
 public:
  // Tensor names without ".weight" or ".bias"; '#' stands for a layer's number. A tensor renamed to "" is dropped.
  struct Rename {
    std::string_view from, to;
  };

  // `file` holds the tensors as stored, and is converted in place. Its source is the model's folder.
  Checkpoint(const Config& config, std::string_view architecture, ModelFile& file);

  const Config& config() const { return config_; }

  // Under the architecture's name.
  void set(std::string_view key, uint32_t value);
  void set(std::string_view key, double value);
  void set_value(std::string_view key, Metadata::Value value);

  void set_token_types(uint32_t count);

  // Names may begin with `prefix` or not. An unlisted tensor is an error. Vectors become F32.
  void rename_tensors(std::string_view prefix, std::span<const Rename> renames);

  // These take names as `rename_tensors` leaves them, and copy only the tensors that they change.
  void transpose(std::string_view name);
  void interleave_head_halves(std::string_view name, int64_t head_size);  // for RoPE on adjacent pairs
  void widen(std::string_view name);                                      // to F32
  void drop(std::string_view name);
  void tie_output(bool by_default);

  // From either rope_scaling and rope_theta, or rope_parameters.
  void convert_rope(int64_t head_size, uint32_t context);

  // What follows an encoder: a classifier's labels, or the pooling and normalization of sentence-transformers.
  void convert_classifier();
  void convert_sentence_modules();

 private:
  void convert_yarn(const Config& rope, uint32_t context);

  const Config& config_;
  std::string_view architecture_;
  ModelFile& file_;
};

}  // namespace wayra
