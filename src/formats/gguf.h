#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "formats/model_file.h"

// What the GGUF reader and writer share.
namespace wayra::gguf {

inline constexpr std::string_view kMagic = "GGUF";

// GGUF numbers value types in the order of Metadata::Value's scalars, except that 9 stands for an array.
inline constexpr uint32_t kArrayId = 9;
inline constexpr size_t kScalarTypes = std::variant_size_v<Metadata::Value> / 2;
constexpr uint32_t id_of_scalar(size_t index) { return static_cast<uint32_t>(index < kArrayId ? index : index + 1); }

// Of the data section and of each tensor in it.
size_t alignment(const Metadata& metadata);

// Validates one file, split or not. The tensors point into `bytes` and have no owner.
ModelFile parse(std::span<const std::byte> bytes);

}  // namespace wayra::gguf
