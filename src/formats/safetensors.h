#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <span>

#include "formats/model_file.h"

namespace wayra::safetensors {

// Validates one file. The tensors point into `bytes` and have no owner; there is no metadata.
ModelFile parse(std::span<const std::byte> bytes);

// The files that a model.safetensors.index.json refers to. Throws an Error unless they all lie beside it.
std::set<std::string> listed_shards(const std::filesystem::path& index_path);

// A U8 tensor, whose meaning only its model knows.
struct Bytes {
  Shape shape;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> mapping;
};

// Those of a folder that read_safetensors has accepted, by name.
std::map<std::string, Bytes> read_byte_tensors(const std::filesystem::path& folder);

}  // namespace wayra::safetensors
