#pragma once

#include <string>

#include "ops/case.h"

namespace wayra::harness {

// Empty if `actual` is within its tolerance of `expected`; otherwise enough to find the fault without a debugger.
std::string describe_differences(const Result& actual, const Result& expected);

}  // namespace wayra::harness
