// An input is a model's tensors and settings, in parts (see parts.h and described_model.h):
//   a GGUF file's:   tensors, metadata, and perhaps an adapter's tensors and metadata
//   a checkpoint's:  tensors, nothing in the next three, and then the files of kFiles
// It is either refused with an Error, or it loads and runs.

#include <array>

#include "described_model.h"
#include "device/registry.h"
#include "engine/embedder.h"
#include "engine/engine.h"
#include "engine/suggested_sampling.h"
#include "formats/validation.h"
#include "models/adapter.h"
#include "models/family.h"
#include "parts.h"

namespace {

using namespace wayra;

constexpr auto kFiles = std::to_array<std::string_view>({"config.json", "modules.json", "1_Pooling/config.json"});

ModelFile read_model(std::span<const std::string_view> parts) {
  ModelFile file{.tensors = fuzz::described_tensors(parts[0])};
  if (!parts[1].empty()) {
    file.metadata = fuzz::described_metadata(parts[1]);
    return file;
  }
  file.source = fuzz::folder_with(kFiles, parts.subspan(4));
  const Config config(file.source);
  const Family& family = family_of_model_type(config.text("model_type"));
  Checkpoint checkpoint(config.language_model(), family.architecture, file);
  family.convert(checkpoint);
  validation::require_unique_names(file.tensors, file.source);
  return file;
}

void run(const Model& model, Device& device, const SamplingOptions& sampling) {
  const std::vector<int32_t> tokens = {0, 1, 0};
  if (model.info().encoder) {
    Embedder embedder(model, device, {.context = 3});
    const std::array inputs{EncoderInput{tokens}};
    if (embedder.pooling() == Pooling::rank) {
      embedder.score(inputs);
    } else {
      embedder.embed(inputs);
    }
    return;
  }
  Engine engine(model, device, {.context = 8});
  engine.submit(engine.open(), {.prompt = tokens, .max_tokens = 2, .sampling = sampling});
  while (engine.busy()) engine.step();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::unique_ptr<Device> device = open_device("reference");
  const std::vector<std::string_view> parts = fuzz::split_parts(fuzz::as_text(data, size), 4 + kFiles.size());
  try {
    ModelFile file = read_model(parts);
    describe_model(file);
    if (!parts[2].empty()) {
      const std::array adapters{Adapter{{"", fuzz::described_metadata(parts[3]), fuzz::described_tensors(parts[2])}}};
      file = adapt(file, adapters, [](const std::string&) { return false; }).file;
    }
    SamplingOptions sampling;
    take_suggested_sampling(file.metadata, sampling);
    run(*load_model(file, *device), *device, sampling);
  } catch (const Error&) {
    return 0;
  }
  return 0;
}
