#pragma once

#include <filesystem>
#include <functional>

#include "models/quantize_mix.h"

namespace wayra {

struct QuantizeOptions : MixOptions {
  int threads = 0;  // 0 picks a default
};

// What will become of a tensor.
struct TensorPlan {
  Type type;
  const HostTensor* importance = nullptr;  // its entry in the options' imatrix
};

// Throws an Error if the options do not suit the model.
std::vector<TensorPlan> plan_tensors(const ModelFile& model, const Mix& mix, const MixOptions& options);

// Writes `model` as one GGUF file, a piece at a time. The bytes do not depend on the processor or the thread count.
// `progress` is told the index and the plan of each tensor before it is converted.
void quantize_model(const ModelFile& model, const std::filesystem::path& output, const Mix& mix,
                    const QuantizeOptions& options,
                    const std::function<void(size_t, const TensorPlan&)>& progress = {});

}  // namespace wayra
