#include "backends/reference/plain_ops.h"

#include "backends/reference/ops.h"

namespace wayra {

void run_plain(const step::Plain& step) {
  std::visit([&](auto op) { reference::run(op, step.inputs, step.output); }, step.op);
}

}  // namespace wayra
