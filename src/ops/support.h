#pragma once

#include <map>
#include <span>
#include <string>

#include "ops/catalog.h"

namespace wayra::harness {

// For each op, and each fused step, whether the device takes the test cases written for it: "yes", "partly" or "no".
std::map<std::string, std::string_view> survey_support(Device& device, std::span<const Recipe> recipes);

}  // namespace wayra::harness
