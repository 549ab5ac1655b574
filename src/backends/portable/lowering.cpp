#include "backends/portable/lowering.h"

#include <algorithm>

#include "backends/portable/attention.h"
#include "backends/portable/general/general.h"
#include "backends/portable/kernels/sample.h"
#include "backends/portable/products.h"
#include "backends/portable/weights.h"
#include "base/error.h"
#include "base/portable.h"
#include "graph/sampling.h"

namespace wayra::portable {
namespace {

bool reads_weight(const step::Plain& step) { return !step.inputs.empty() && is_loaded(step.inputs[0]); }

bool supports_sample(const step::Plain& step) {
  return step.inputs[0].shape[0] <= 1 << 30 && step.inputs[0].shape[1] <= kMaxGroups;
}

void plan_sample(Planner& planner, const step::Plain& step) {
  static_assert(kMaxDeviceTopK == kSampleTopK && kInvalidLogits == -1);
  const Operand& logits = step.inputs[0];
  const auto rows = static_cast<int>(logits.shape[1]);
  const int threads = std::min(planner.limits().max_threads, kSampleThreads);
  const Variant variant{"sample", threads, kSampleTopK + std::max(2 * (threads + kSampleLanes), kSampleTopK)};
  SampleParameters sample{view_of(logits), view_of(step.inputs[1]), view_of(step.output),
                          planner.workspace(sizeof(uint64_t) * threads * rows),
                          static_cast<int>(ceil_div<int64_t>(logits.shape[0], threads))};
  planner.launch(variant, {threads, rows, 1}, sample);
  sample.draws = 1;
  planner.launch(variant, {1, rows, 1}, sample);
}

struct Support {
  const Limits& limits;

  bool operator()(const step::Plain& step) const {
    if (reads_weight(step)) return supports_weight_op(step);
    return std::holds_alternative<op::Sample>(step.op) ? supports_sample(step) : supports_general(step);
  }
  bool operator()(const step::Linear& step) const { return supports_linear(step); }
  bool operator()(const step::SelfAttention& step) const { return supports_attention(step); }
  bool operator()(const step::Normalize& /*step*/) const { return true; }
  bool operator()(const step::Experts& step) const { return supports_experts(step, limits); }
  bool operator()(const auto& /*step*/) const { return false; }
};

class Lowering final : public Planner {
 public:
  Lowering(const Limits& limits, const Mode& mode, Address workspace)
      : limits_(limits), mode_(mode), workspace_(workspace) {}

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

  LoweredProgram run(const Program& program) && {
    for (; step_ < program.steps.size(); ++step_) {
      used_ = 0;
      std::visit([this](const auto& step) { plan(step); }, program.steps[step_]);
    }
    return std::move(result_);
  }

 private:
  void plan(const step::Plain& step) {
    if (reads_weight(step)) return plan_weight_op(*this, step, mode_);
    if (std::holds_alternative<op::Sample>(step.op)) return plan_sample(*this, step);
    if (supports_attention(step, limits_)) return plan_attention(*this, step, mode_);
    plan_general(*this, step, mode_.deterministic);
  }
  void plan(const step::Linear& step) { plan_linear(*this, step, mode_); }
  void plan(const step::SelfAttention& step) { plan_attention(*this, step, mode_); }
  void plan(const step::Normalize& step) { plan_normalize(*this, step); }
  void plan(const step::Experts& step) { plan_experts(*this, step, mode_); }
  static void plan(const auto& /*step*/) { fail("a portable device was given a step that it had declined"); }

  const Limits& limits_;
  Mode mode_;
  Address workspace_;
  size_t used_ = 0;
  size_t step_ = 0;
  LoweredProgram result_;
};

}  // namespace

bool is_supported(const Step& step, const Limits& limits) {
  return !has_extras(step) && std::visit(Support{limits}, step);
}

LoweredProgram lower(const Program& program, const Limits& limits, bool deterministic, Address workspace) {
  return Lowering(limits, {program.phase, deterministic}, workspace).run(program);
}

}  // namespace wayra::portable
