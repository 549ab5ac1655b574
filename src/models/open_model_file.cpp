#include "base/error.h"
#include "formats/validation.h"
#include "models/family.h"
#include "models/model.h"
#include "text/tokenizer/import.h"

namespace wayra {
namespace {

// Runs `work`, and names the folder in its errors.
template <class Work>
decltype(auto) within(const std::string& source, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    fail("{}: {}", source, error.what());
  }
}

const Family& family_of(const Config& config) {
  const Family& family = family_of_model_type(config.text("model_type"));
  if (config.has("quantization_config")) config.refuse("quantization_config");
  if (!config.flag("is_causal", true)) config.refuse("is_causal");
  if (config.flag("use_bidirectional_attention", false)) config.refuse("use_bidirectional_attention");
  return family;
}

ModelFile read_hugging_face_folder(const std::filesystem::path& folder) {
  ModelFile file{.source = folder.string()};
  require(std::filesystem::exists(folder / "config.json"),
          "{} is a folder with no config.json; give a GGUF file or a Hugging Face model's folder", file.source);
  const Config config(folder);
  const Family& family = *within(file.source, [&] { return &family_of(config); });
  file.tensors = read_safetensors(folder);
  within(file.source, [&] {
    Checkpoint checkpoint(config, family.architecture, file);
    family.convert(checkpoint);
  });
  validation::require_unique_names(file.tensors, file.source);
  import_tokenizer(folder, describe_model(file).vocabulary, file.metadata);
  return file;
}

}  // namespace

ModelFile open_model_file(const std::filesystem::path& path) {
  std::error_code unreadable;  // read_gguf says why
  return std::filesystem::is_directory(path, unreadable) ? read_hugging_face_folder(path) : read_gguf(path);
}

}  // namespace wayra
