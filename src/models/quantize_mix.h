#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/model_file.h"

namespace wayra {

// A named recipe that gives most matrices one type and the sensitive ones more bits.
struct Mix {
  // Which value, attention output and down projections get more bits.
  enum class Boost : uint8_t { None, Q2_K_S, Q2_K, Q3_K_M, Q3_K_L, Q4_K_S, Spread, IQ4, Symmetric };

  std::string_view name;
  uint32_t file_type;  // for general.file_type
  Type type;
  Boost boost = Boost::None;
};

// By name in any letter case, or by the number of its file type.
Mix find_mix(std::string_view name);

std::string mix_names();  // "F32, F16, ..."

struct MixOptions {
  bool pure = false;                 // no tensor gets more bits than the mix's own type
  bool leave_output = false;         // output.weight keeps its type
  bool allow_requantize = false;     // tensors that are already quantized may change type
  std::optional<ModelFile> imatrix;  // from read_imatrix
  std::optional<Type> output_type;
  std::optional<Type> embedding_type;
};

// The type for each of the model's tensors, as llama-quantize would choose it.
std::vector<Type> choose_types(const ModelFile& model, const Mix& mix, const MixOptions& options);

}  // namespace wayra
