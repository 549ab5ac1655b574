#pragma once

#include "quant/iq1_m.h"
#include "quant/iq1_s.h"
#include "quant/iq2_s.h"
#include "quant/iq2_xs.h"
#include "quant/iq2_xxs.h"
#include "quant/iq3_s.h"
#include "quant/iq3_xxs.h"
#include "quant/iq4_nl.h"
#include "quant/iq4_xs.h"
#include "quant/mxfp4.h"
#include "quant/nvfp4.h"
#include "quant/q1_0.h"
#include "quant/q2_0.h"
#include "quant/q2_k.h"
#include "quant/q3_k.h"
#include "quant/q4_0.h"
#include "quant/q4_1.h"
#include "quant/q4_k.h"
#include "quant/q5_0.h"
#include "quant/q5_1.h"
#include "quant/q5_k.h"
#include "quant/q6_k.h"
#include "quant/q8_0.h"
#include "quant/tq1_0.h"
#include "quant/tq2_0.h"

namespace wayra {

template <class... Formats>
struct FormatList {};

using BlockFormats =
    FormatList<format::Q4_0, format::Q4_1, format::Q5_0, format::Q5_1, format::Q8_0, format::Q2_K, format::Q3_K,
               format::Q4_K, format::Q5_K, format::Q6_K, format::IQ4_NL, format::IQ4_XS, format::MXFP4, format::NVFP4,
               format::IQ1_S, format::IQ1_M, format::IQ2_XXS, format::IQ2_XS, format::IQ2_S, format::IQ3_XXS,
               format::IQ3_S, format::TQ1_0, format::TQ2_0, format::Q1_0, format::Q2_0>;

// Calls `visitor` with a value of the format that `type` names, if there is one. It is constexpr so that kernels may
// call it too.
template <class Visitor>
constexpr void visit_format(Type type, Visitor&& visitor) {
  [&]<class... Formats>(FormatList<Formats...>) {
    (void)((type == Formats::kType && (visitor(Formats{}), true)) || ...);
  }(BlockFormats{});
}

}  // namespace wayra
