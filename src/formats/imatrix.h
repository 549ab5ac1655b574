#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "formats/model_file.h"

// The files of llama-imatrix, in GGUF or in its older format. Each tensor of the result is F32 and has the name of a
// matrix. For each of that matrix's columns, and each expert, it holds a multiple of the mean square of the input. The
// metadata has imatrix.datasets and imatrix.chunk_count if the file has.
namespace wayra {

// The tensors point into `bytes` and have no owner.
ModelFile parse_imatrix(std::span<const std::byte> bytes);

ModelFile read_imatrix(const std::filesystem::path& path);

}  // namespace wayra
