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
  const bool is_mxfp4 =
      family.architecture == "gpt-oss" && config.object("quantization_config").is_text("quant_method", "mxfp4");
  for (const Config& part : {config, config.language_model()}) {
    if (part.has("quantization_config") && !is_mxfp4) part.refuse("quantization_config");
    if (!part.flag("is_causal", true)) part.refuse("is_causal");
    constexpr const char* kBothWays = "use_bidirectional_attention";
    if (!part.is_text(kBothWays, "vision") && part.flag(kBothWays, false)) part.refuse(kBothWays);
  }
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
    Checkpoint checkpoint(config.language_model(), family.architecture, file);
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
