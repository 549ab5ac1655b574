#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

// The checks that the readers of all file formats share.
namespace wayra::validation {

// Limits, far above those of real models.
inline constexpr size_t kMaxTensors = size_t{1} << 20;
inline constexpr uint64_t kMaxElements = uint64_t{1} << 48;  // in a tensor

// Throws an Error that says what `bytes` are, if they are something that is often saved in place of a model.
void refuse_lookalike(std::span<const std::byte> bytes);

// The bytes of `tensor`, which has its name, type and shape, at `offset` from byte `data_start` of `file`.
std::span<const std::byte> locate(const HostTensor& tensor, std::span<const std::byte> file, uint64_t data_start,
                                  uint64_t offset);

// `extents` are innermost first, and at most kMaxDims.
Shape checked_shape(std::string_view name, Type type, std::span<const uint64_t> extents);

// Overlapping tensors would let a small file fill any amount of memory.
void require_disjoint(const std::vector<HostTensor>& tensors);

void require_unique_names(const std::vector<HostTensor>& tensors, std::string_view source);

// Maps a file, parses it, and makes the tensors keep it mapped. Errors name the file.
ModelFile map_and_parse(const std::filesystem::path& path, ModelFile (*parse)(std::span<const std::byte>));

}  // namespace wayra::validation
