#include "text/jinja/limits.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace wayra::jinja {
namespace {

// The allowance grows with the input because some real templates scan the conversation once for each message.
constexpr size_t kBaseSteps = 10'000'000;
constexpr size_t kStepsPerInputByte = 256;
constexpr size_t kMaxSteps = 500'000'000;
constexpr size_t kBaseMemory = size_t{256} << 20;
constexpr size_t kMemoryPerInputByte = 64;
constexpr size_t kMaxMemory = size_t{2} << 30;

}  // namespace

Budget::Budget(size_t input_bytes)
    : step_limit_(std::min(kMaxSteps, kBaseSteps + kStepsPerInputByte * input_bytes)),
      memory_limit_(std::min(kMaxMemory, kBaseMemory + kMemoryPerInputByte * input_bytes)),
      outer_(std::exchange(current_, this)) {}

Budget::~Budget() { current_ = outer_; }

void Budget::fail_out_of_steps() const { fail("rendering takes more than {} steps", step_limit_); }

void Budget::spend_memory(size_t bytes) {
  if (Budget* budget = current_) {
    budget->memory_ += bytes;
    require(budget->memory_ <= budget->memory_limit_, "rendering allocates more than {} MiB",
            budget->memory_limit_ >> 20);
  }
}

void fail_too_deep(int limit) { fail("nesting or recursion is deeper than {} levels", limit); }

}  // namespace wayra::jinja
