#include "backends/cpu/plain.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/normalize.h"
#include "backends/cpu/rows.h"
#include "backends/reference/plain_ops.h"

namespace wayra::cpu {
namespace {

constexpr int64_t kRowsInTask = 8;

class PlainJob final : public Job {
 public:
  using Routine = void (*)(const step::Plain&, Workers&);

  PlainJob(step::Plain step, Workers& workers, Routine routine)
      : step_(std::move(step)), workers_(workers), routine_(routine) {}

  void run() override { routine_(step_, workers_); }

 private:
  step::Plain step_;
  Workers& workers_;
  Routine routine_;
};

// From an F32 table whose rows are dense.
void get_rows(const step::Plain& step, Workers& workers) {
  const Operand& table = step.inputs[0];
  const Operand& ids = step.inputs[1];
  const Operand& out = step.output;
  workers.for_each(out.shape[1], kRowsInTask, [&](int64_t row, int /*thread*/) {
    const int32_t id = ids.data<int32_t>()[row * ids.strides[0]];
    float* y = out.data<float>() + row * out.strides[1];
    if (id < 0 || id >= table.shape[1]) {
      std::fill_n(y, out.shape[0], 0.0F);
    } else {
      std::copy_n(table.data<float>() + id * table.strides[1], out.shape[0], y);
    }
  });
}

void sample(const step::Plain& step, Workers& workers) {
  const Operand& logits = step.inputs[0];
  const Operand& words = step.inputs[1];
  workers.pool().for_each(step.output.shape[0], [&](int64_t row, int /*thread*/) {
    const auto settings = load_unaligned<SampleSettings>(words.data<int32_t>() + row * words.strides[1]);
    step.output.data<int32_t>()[row * step.output.strides[0]] =
        sample_logits(logits.data<float>() + row * logits.strides[1], logits.shape[0], settings);
  });
}

PlainJob::Routine choose_routine(const step::Plain& step) {
  const Operand& first = step.inputs.empty() ? step.output : step.inputs[0];
  if (std::holds_alternative<op::GetRows>(step.op) && step.output.shape.rank() <= 2 && first.type == Type::F32 &&
      has_dense_rows(first) && has_dense_rows(step.output)) {
    return get_rows;
  }
  if (std::holds_alternative<op::Sample>(step.op) && has_dense_rows(first) && has_dense_rows(step.inputs[1])) {
    return sample;
  }
  return [](const step::Plain& cold, Workers& /*workers*/) { run_plain(cold); };
}

}  // namespace

std::unique_ptr<Job> make_plain(const step::Plain& step, Workers& workers) {
  // Rounds as the fused steps do, so that a cache holds the same bits however its step was planned.
  if (const auto* norm = std::get_if<op::Norm>(&step.op);
      norm && step.output.type == Type::F32 && step.inputs[0].is_dense() && step.output.is_dense()) {
    return make_normalize({{*norm}, step.inputs[0], step.output}, workers);
  }
  return std::make_unique<PlainJob>(step, workers, choose_routine(step));
}

}  // namespace wayra::cpu
