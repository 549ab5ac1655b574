#pragma once

#include <filesystem>
#include <vector>

#include "quant/host_tensor.h"

namespace wayra {

// Each pair of tensors NAME_blocks and NAME_scales in a Hugging Face folder, as one MXFP4 tensor NAME.
std::vector<HostTensor> read_mxfp4_tensors(const std::filesystem::path& folder);

}  // namespace wayra
