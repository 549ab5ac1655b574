#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/model_file.h"
#include "models/config.h"
#include "models/rearrange.h"
#include "models/settings.h"

namespace wayra {

// A Hugging Face model on its way to becoming the GGUF that llama.cpp's converter would write.
class Checkpoint {
 public:
  // Tensor names without ".weight" or ".bias", unless the new name must gain one; '#' stands for a layer's number.
  // A tensor renamed to "" is dropped.
  struct Rename {
    std::string_view from, to;
  };

  using Edit = std::function<HostTensor(const HostTensor&)>;

  struct Part {
    std::string_view name;
    Selection outputs;
  };

  // `file` holds the tensors as stored, and is converted in place. Its source is the model's folder.
  Checkpoint(Config config, std::string_view architecture, ModelFile& file);

  const Config& config() const { return config_; }
  const std::string& folder() const { return file_.source; }

  // A JSON object with what `transformers` takes for the keys that config.json leaves out.
  void assume(std::string_view defaults) { config_ = config_.with_defaults(defaults); }

  // Under the architecture's name.
  void set(std::string_view key, uint32_t value);
  void set(std::string_view key, double value);
  void set_value(std::string_view key, Metadata::Value value);
  Settings settings() const { return {file_.metadata, architecture_}; }

  void set_token_types(uint32_t count);

  void add(HostTensor tensor) { file_.tensors.push_back(std::move(tensor)); }
  void drop_if(const std::function<bool(const HostTensor&)>& unwanted);

  // These two come before `rename_tensors`. The second makes one "experts.up_proj" of "experts.0.up_proj" and the rest.
  void keep_language_model();
  void stack_experts();

  // Names may begin with `prefix` or not. The first rename that fits is used, and an unlisted tensor is an error.
  // Vectors and biases become F32.
  void rename_tensors(std::string_view prefix, std::span<const Rename> renames);

  // These take names as `rename_tensors` leaves them, and copy only the tensors that they change.
  void change(std::string_view name, const Edit& edit);
  void derive(std::string_view name, std::string_view new_name, const Edit& edit);  // and keep the source
  void split(std::string_view name, const std::vector<Part>& parts);
  void reorder(std::string_view name, int axis, const Selection& order);
  void transpose(std::string_view name);
  void interleave_head_halves(std::string_view name, int64_t head_size);  // for RoPE on adjacent pairs
  void widen(std::string_view name);                                      // to F32
  void drop(std::string_view name);
  void add_one_to_norms(std::string_view except = {});
  void tie_output();

  // What follows an encoder: a classifier's labels, or the pooling and normalization of sentence-transformers.
  void convert_classifier();
  void convert_sentence_modules();

 private:
  Config config_;
  std::string_view architecture_;
  ModelFile& file_;
};

}  // namespace wayra
