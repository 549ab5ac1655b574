#pragma once

#include <span>
#include <string>
#include <vector>

#include "models/checkpoint.h"

// What the checkpoints of Llama and the families after it have in common.
namespace wayra {

using Renames = std::span<const Checkpoint::Rename>;

uint32_t head_size_of(const Config& config);

// The sizes and the tensors' names. A family's own `renames` come before the usual ones.
void convert_decoder(Checkpoint& checkpoint, Renames renames = {});

// How many experts there are and how large. Their gate and up matrices become two stacks.
void convert_experts(Checkpoint& checkpoint, const std::string& size_key);

void require_silu(const Config& config);

// For each layer, whether layer_types gives it `type` and not full attention. Without that list, all but the last of
// every `period` have it.
std::vector<bool> layers_of_type(const Config& config, std::string_view type, uint32_t period);

// Sets `key` to `flags`, unless `period` says the same.
void set_pattern(Checkpoint& checkpoint, std::string_view key, std::vector<bool> flags, uint32_t period);

// For a family whose GGUF files have a window on all but the last of every `period` layers.
void convert_windows(Checkpoint& checkpoint, uint32_t period);

// Either rope_scaling or rope_parameters.
Config rope_parameters(const Config& config);

struct RopeSource {
  Config parameters;
  int64_t head_size = 0;
  bool may_be_partial = false;
  double yarn_damping = 0;  // as in the family's YarnForm
};
void convert_rope(Checkpoint& checkpoint, const RopeSource& source);

}  // namespace wayra
