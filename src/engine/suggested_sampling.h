#pragma once

#include <functional>
#include <string>

#include "engine/sampler.h"
#include "formats/metadata.h"

namespace wayra {

// Sets what the model's general.sampling.* keys name, but for the settings whose flag, such as "--temp", is given.
void take_suggested_sampling(const Metadata& metadata, SamplingOptions& options,
                             const std::function<bool(const char* flag)>& is_given = {});

// Empty unless those keys ask for a sampler that is not implemented.
std::string suggested_sampling_warning(const Metadata& metadata);

}  // namespace wayra
