#pragma once

#include <string_view>
#include <vector>

#include "formats/model_file.h"

// Small models written as JSON, which a fuzzer can change to more effect than their files. Both throw an Error.
namespace wayra::fuzz {

// From {"name": [innermost extent, ...], ...}. They are F32, and all hold the same few small values.
std::vector<HostTensor> described_tensors(std::string_view json);

// From {"key": value, ...}.
Metadata described_metadata(std::string_view json);

}  // namespace wayra::fuzz
