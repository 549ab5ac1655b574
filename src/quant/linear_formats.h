#pragma once

#include "base/error.h"
#include "quant/formats.h"

namespace wayra {

using AffineFormats = FormatList<format::Q4_0, format::Q4_1, format::Q5_0, format::Q5_1, format::Q8_0, format::Q4_K,
                                 format::Q5_K, format::Q6_K>;

template <class Visitor>
void visit_affine(Type type, Visitor&& visitor) {
  const bool found = [&]<class... Formats>(FormatList<Formats...>) {
    return ((type == Formats::kType && (visitor(Formats{}), true)) || ...);
  }(AffineFormats{});
  require(found, "this device cannot hold {} weights", type);
}

}  // namespace wayra
