#include "backends/cpu/normalize.h"

#include "backends/cpu/rows.h"

namespace wayra::cpu {

std::unique_ptr<Job> make_normalize(const step::Normalize& step, Workers& workers) {
  return make_job([step, &workers] {
    const int64_t length = step.output.shape[0];
    workers.for_each(step.output.shape.rows(), rows_in_task(length), [&](int64_t row, int /*thread*/) {
      float* y = step.output.data<float>() + row * length;
      normalize(step.norm, step.input.data<float>() + row * length, length, y);
      if (!step.residual) return;
      apply_epilogue({.values = y, .residual = step.residual->data<float>() + row * length}, length, y);
    });
  });
}

}  // namespace wayra::cpu
