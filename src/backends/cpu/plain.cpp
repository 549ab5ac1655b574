#include "backends/cpu/plain.h"

#include "backends/cpu/general/jobs.h"
#include "backends/cpu/rows.h"
#include "backends/reference/plain_ops.h"

namespace wayra::cpu {
namespace {

void sample(const step::Plain& step, Workers& workers) {
  const Operand& logits = step.inputs[0];
  const Operand& words = step.inputs[1];
  workers.pool().for_each(step.output.shape[0], [&](int64_t row, int /*thread*/) {
    const auto settings = load_unaligned<SampleSettings>(words.data<int32_t>() + row * words.strides[1]);
    step.output.data<int32_t>()[row * step.output.strides[0]] =
        sample_logits(logits.data<float>() + row * logits.strides[1], logits.shape[0], settings);
  });
}

}  // namespace

std::unique_ptr<Job> make_plain(const step::Plain& step, Workers& workers) {
  if (std::holds_alternative<op::Sample>(step.op) && has_dense_rows(step.inputs[0]) && has_dense_rows(step.inputs[1])) {
    return make_job([step, &workers] { sample(step, workers); });
  }
  return std::visit(
      [&](auto op) {
        if constexpr (requires { make_general(op, step.inputs, step.output, workers); }) {
          return make_general(op, step.inputs, step.output, workers);
        } else {
          return make_job([step] { run_plain(step); });
        }
      },
      step.op);
}

}  // namespace wayra::cpu
