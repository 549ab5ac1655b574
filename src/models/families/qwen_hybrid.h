#pragma once

#include "models/family.h"

// What Qwen3-Next and Qwen3.5 share: three gated delta nets for each layer of gated attention.
namespace wayra::qwen_hybrid {

// `tiled` is as in op::DeltaRule.
layer::Decoder assemble(Parts& parts, bool tiled);

// Leaves the delta nets' projections in the checkpoint's order.
layer::DeltaNetSizes convert(Checkpoint& checkpoint);

// Qwen3-Next's one projection has q, k, v and the gate for each key head in turn. These are its rows for all of q, k
// and v, and for all gates.
std::vector<Selection> ungrouped_rows(const layer::DeltaNetSizes& sizes);

}  // namespace wayra::qwen_hybrid
