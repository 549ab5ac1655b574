#include "backends/portable/lowering.h"

#include <algorithm>

#include "backends/portable/general/general.h"
#include "backends/portable/planner.h"
#include "backends/portable/weights.h"
#include "base/portable.h"

namespace wayra::portable {
namespace {

class Lowering final : public Planner {
 public:
  Lowering(const Limits& limits, Address workspace) : limits_(limits), workspace_(workspace) {}

  const Limits& limits() const override { return limits_; }

  Address workspace(size_t bytes) override {
    const Address start = workspace_ + static_cast<i64>(used_);
    used_ += round_up(bytes, kBufferAlignment);
    result_.workspace_bytes = std::max(result_.workspace_bytes, used_);
    return start;
  }

  void emit(Launch launch) override {
    result_.launches.push_back(std::move(launch));
    result_.steps.push_back(step_);
  }

  LoweredProgram run(const Program& program, bool deterministic) && {
    for (; step_ < program.steps.size(); ++step_) {
      used_ = 0;
      const Step& step = program.steps[step_];
      if (const auto* normalize = std::get_if<step::Normalize>(&step)) {
        plan_normalize(*this, *normalize);
      } else {
        plan_general(*this, std::get<step::Plain>(step), deterministic);
      }
    }
    return std::move(result_);
  }

 private:
  const Limits& limits_;
  Address workspace_;
  size_t used_ = 0;
  size_t step_ = 0;
  LoweredProgram result_;
};

}  // namespace

bool is_supported(const Step& step, const Limits& limits, bool /*deterministic*/) {
  const auto* plain = std::get_if<step::Plain>(&step);
  if (plain == nullptr) return std::holds_alternative<step::Normalize>(step);
  return std::ranges::none_of(plain->inputs, is_loaded) && supports_general(*plain, limits);
}

LoweredProgram lower(const Program& program, const Limits& limits, bool deterministic, Address workspace) {
  return Lowering(limits, workspace).run(program, deterministic);
}

}  // namespace wayra::portable
