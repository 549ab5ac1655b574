#pragma once

#include <cstddef>
#include <span>

#include "formats/model_file.h"

namespace wayra::safetensors {

// Validates one file. The tensors point into `bytes` and have no owner; there is no metadata.
ModelFile parse(std::span<const std::byte> bytes);

}  // namespace wayra::safetensors
