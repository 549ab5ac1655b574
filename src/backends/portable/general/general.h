#pragma once

#include <functional>

#include "backends/portable/planner.h"

// Plans the kernels named plain_*, which take any types, strides and alignment.
namespace wayra::portable {

// Every op but Sample. A first input that is a loaded weight must lie in memory as it does in a file.
bool supports_general(const step::Plain& step);

// With `deterministic`, the bits of a row of a product do not depend on the number of rows.
void plan_general(Planner& planner, const step::Plain& step, bool deterministic);

void plan_normalize(Planner& planner, const step::Normalize& step);

// `x` if it is dense, or else a dense copy of it in the workspace.
Operand dense_copy(Planner& planner, const Operand& x);

// Has `write` fill `y` if that is dense, or else a dense tensor in the workspace, which is then copied to `y`.
void write_densely(Planner& planner, const Operand& y, const std::function<void(const Operand&)>& write);

}  // namespace wayra::portable
