#pragma once

#include "base/error.h"
#include "quant/q4_0.h"
#include "quant/q4_1.h"
#include "quant/q4_k.h"
#include "quant/q5_0.h"
#include "quant/q5_1.h"
#include "quant/q5_k.h"
#include "quant/q6_k.h"
#include "quant/q8_0.h"

namespace wayra {

template <class... Formats>
struct FormatList {};

using AffineFormats = FormatList<format::Q4_0, format::Q4_1, format::Q5_0, format::Q5_1, format::Q8_0, format::Q4_K,
                                 format::Q5_K, format::Q6_K>;

// Calls `visitor` with a value of the format that `type` names.
template <class Visitor>
void visit_affine(Type type, Visitor&& visitor) {
  const bool found = [&]<class... Formats>(FormatList<Formats...>) {
    return ((type == Formats::kType && (visitor(Formats{}), true)) || ...);
  }(AffineFormats{});
  require(found, "{} is not a block format", type);
}

}  // namespace wayra
