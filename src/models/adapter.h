#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "formats/model_file.h"
#include "models/model.h"

namespace wayra {

// A LoRA adapter in llama.cpp's GGUF form, and how strongly it applies.
struct Adapter {
  ModelFile file;
  float scale = 1;
};

// Adds `up` times `down` to a matrix, or to each of a stack.
struct LowRank {
  HostTensor down;  // [inputs, rank]; for the token embedding [rank, tokens]
  HostTensor up;    // F32 [rank, outputs], with every scale in it
  bool of_table = false;
};

struct AdaptedFile {
  ModelFile file;
  std::multimap<std::string, LowRank> products;  // by the name of the matrix that they are to run beside
};

// A matrix that `stays_apart` keeps its bytes; into any other tensor the adapters are merged, as F32.
// Throws an Error that names an adapter and what in it does not suit the model.
AdaptedFile adapt(const ModelFile& model, std::span<const Adapter> adapters,
                  const std::function<bool(const std::string&)>& stays_apart);

// As load_model, on the members of a group.
std::unique_ptr<Model> load_model(const ModelFile& file, const Placement& placement, std::span<const Adapter> adapters,
                                  const std::function<void(double)>& progress = {});

}  // namespace wayra
