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

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget(size_t input_bytes)
    : step_limit_(std::min(kMaxSteps, kBaseSteps + kStepsPerInputByte * input_bytes)),
      memory_limit_(std::min(kMaxMemory, kBaseMemory + kMemoryPerInputByte * input_bytes)),
      outer_(std::exchange(current, this)) {}

Budget::~Budget() { current = outer_; }

void Budget::spend_steps(size_t count) {
  if (Budget* budget = current) {
    budget->steps_ += count;
    require(budget->steps_ <= budget->step_limit_, "rendering takes more than {} steps", budget->step_limit_);
  }
}

void Budget::spend_memory(size_t bytes) {
  if (Budget* budget = current) {
    budget->memory_ += bytes;
    require(budget->memory_ <= budget->memory_limit_, "rendering allocates more than {} MiB",
            budget->memory_limit_ >> 20);
  }
}

DepthGuard::DepthGuard(int& depth, int limit) : depth_(depth) {
  check_depth(depth + 1, limit);
  ++depth_;
}

void check_depth(int depth, int limit) {
  require(depth <= limit, "nesting or recursion is deeper than {} levels", limit);
}

}  // namespace wayra::jinja
