#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "formats/metadata.h"
#include "quant/host_tensor.h"

namespace wayra {

// A model as GGUF describes it, wherever it came from.
struct ModelFile {
  std::string source;  // names the file or folder in messages
  Metadata metadata;
  std::vector<HostTensor> tensors;  // names are unique
};

// Maps and validates a GGUF file of version 2 or 3. Given the first of several splits, it reads them all.
ModelFile read_gguf(const std::filesystem::path& path);

// Maps and validates a folder's model.safetensors, or the shards that its index lists. Names stay as stored; shapes
// have the innermost extent first. Tensors of a type that `Type` lacks are left out.
std::vector<HostTensor> read_safetensors(const std::filesystem::path& folder);

}  // namespace wayra
