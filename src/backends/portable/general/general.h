#pragma once

#include "backends/portable/planner.h"

// Plans the kernels named plain_*, which take any types, strides and alignment.
namespace wayra::portable {

// Every op but Sample. A first input that is a loaded weight must lie in memory as it does in a file.
bool supports_general(const step::Plain& step, const Limits& limits);

// With `deterministic`, the bits of a row of a product do not depend on the number of rows.
void plan_general(Planner& planner, const step::Plain& step, bool deterministic);

void plan_normalize(Planner& planner, const step::Normalize& step);

}  // namespace wayra::portable
