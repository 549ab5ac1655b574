#pragma once

#include <filesystem>
#include <functional>

#include "models/quantize_mix.h"

namespace wayra {

struct QuantizeOptions : MixOptions {
  bool allow_requantize = false;  // tensors that are already quantized may change type
  int threads = 0;                // 0 picks a default
};

// Writes `model` as one GGUF file, a piece at a time. The bytes do not depend on the processor or the thread count.
// `progress` is told the index and the new type of each tensor before it is converted.
void quantize_model(const ModelFile& model, const std::filesystem::path& output, const Mix& mix,
                    const QuantizeOptions& options, const std::function<void(size_t, Type)>& progress = {});

}  // namespace wayra
