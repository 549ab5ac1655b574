#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "device/program.h"
#include "engine/step_input.h"

namespace wayra {

// The least memory that a kernel must move, in bytes.
struct Traffic {
  size_t weights = 0;
  size_t activations = 0;
  size_t per_cached_token = 0;
  size_t per_sequence = 0;  // of recurrent states
  int window = 0;           // of the attention that reads the cache

  size_t weights_and_cache(const StepInput& input) const;
};

// A whole program's, with one entry for each window.
std::vector<Traffic> program_traffic(const Program& program);

struct ProfileEntry {
  int64_t calls = 0;
  double seconds = 0;
  size_t bytes = 0;
};

using Profile = std::map<std::string, ProfileEntry>;  // by step_label

void add_to_profile(Profile& profile, const Program& program, const StepInput& input, std::span<const double> seconds);

}  // namespace wayra
