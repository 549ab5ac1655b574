#pragma once

#include <array>
#include <string_view>
#include <variant>

#include "models/conversions.h"
#include "models/parts.h"

namespace wayra {

struct Family {
  std::string_view architecture;                // GGUF's general.architecture
  std::array<std::string_view, 4> model_types;  // in a Hugging Face config.json
  std::variant<layer::Decoder (*)(Parts&), layer::Encoder (*)(Parts&)> assemble;
  void (*convert)(Checkpoint& checkpoint);
};

// Both throw an Error that lists the known names.
const Family& family_of_architecture(std::string_view architecture);
const Family& family_of_model_type(std::string_view model_type);

// Designs and checkpoint spellings that later families keep.
layer::Decoder assemble_llama(Parts& parts, const AttentionForm& attention, double logit_factor = 1);
layer::Decoder assemble_qwen3(Parts& parts);
void convert_llama(Checkpoint& checkpoint, double yarn_damping = 0);
void convert_qwen2(Checkpoint& checkpoint);
void convert_qwen_experts(Checkpoint& checkpoint);

}  // namespace wayra
