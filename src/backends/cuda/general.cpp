#include "backends/cuda/general.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/weight.h"
#include "backends/portable/general/general.h"

namespace wayra::cuda {
namespace {

constexpr int64_t kMostUnpacked = 1 << 24;  // elements at once, unless one matrix has more
constexpr int64_t kLeastChainedRow = 1 << 16;

portable::Limits limits_of(int multiprocessors) {
  return {.max_threads = 1024, .shared_words = 12 << 10, .subgroup_width = 32, .compute_units = multiprocessors};
}

bool is_long_cumsum(const step::Plain& step) {
  return std::holds_alternative<op::CumSum>(step.op) && step.output.shape[0] >= kLeastChainedRow &&
         portable::view_of(step.inputs[0]).aligned != 0 && portable::view_of(step.output).aligned != 0;
}

Operand matrices_of(Operand x, int64_t first, int64_t count) {
  x.offset += byte_size(x.type, first * x.strides[2]);
  x.shape[2] = count;
  return x;
}

}  // namespace

General::General(const Gpu& gpu, std::vector<Launch>& launches, std::function<Buffer&(size_t)> reserve)
    : gpu_(gpu), limits_(limits_of(gpu.multiprocessors)), launches_(launches), reserve_(std::move(reserve)) {}

bool General::supports(const step::Plain& step) {
  if (step.inputs.empty() || !is_tiled(step.inputs[0])) return portable::supports_general(step);
  return std::holds_alternative<op::MatMul>(step.op) || step.inputs[0].shape.elements() <= kMostUnpacked;
}

Operand General::temporary(Type type, const Shape& shape) {
  const size_t offset = used_;
  used_ += round_up(byte_size(type, shape), kBufferAlignment);
  return {Layout::dense(type, shape), &reserve_(used_), offset};
}

portable::Address General::workspace(size_t bytes) {
  return portable::address_of(temporary(Type::I32, static_cast<int64_t>(ceil_div(bytes, sizeof(int32_t)))));
}

void General::emit(portable::Launch launch) { launches_.push_back(portable_kernel(gpu_, launch)); }

void General::lower(const step::Normalize& step) { portable::plan_normalize(*this, step); }

void General::lower(const step::Plain& step) {
  if (is_long_cumsum(step)) {
    lower_long_cumsum(step);
  } else if (step.inputs.empty() || !is_tiled(step.inputs[0])) {
    portable::plan_general(*this, step, gpu_.deterministic);
  } else if (std::holds_alternative<op::MatMul>(step.op)) {
    lower_stack_product(step);
  } else {
    step::Plain unpacked = step;
    unpacked.inputs[0] = temporary(Type::F32, step.inputs[0].shape);
    unpack(step.inputs[0], 0, unpacked.inputs[0]);
    lower(unpacked);
  }
}

// A stack is tiled as one tall matrix.
void General::unpack(const Operand& stack, int64_t first, const Operand& matrices) {
  const Operand ids = temporary(Type::I32, matrices.shape.rows());
  lower({op::Fill{static_cast<double>(first * stack.shape[1]), 1}, {}, ids});
  launches_.push_back(get_tiled_rows(gpu_, tiled_matrix(stack), ids, matrices));
}

void General::lower_stack_product(const step::Plain& step) {
  const Operand& stack = step.inputs[0];
  const Shape& shape = stack.shape;
  const int64_t share = step.output.shape[2] / shape[2];
  const int64_t at_once = std::max<int64_t>(kMostUnpacked / (shape[0] * shape[1]), 1);
  const size_t used = used_;
  for (int64_t first = 0; first < shape[2]; first += at_once) {
    const int64_t count = std::min(at_once, shape[2] - first);
    used_ = used;
    const Operand matrices = temporary(Type::F32, {shape[0], shape[1], count});
    unpack(stack, first, matrices);
    lower({step.op,
           {matrices, matrices_of(step.inputs[1], first * share, count * share)},
           matrices_of(step.output, first * share, count * share)});
  }
}

void General::lower_long_cumsum(const step::Plain& step) {
  const Shape& shape = step.output.shape;
  ChainedScan scan{
      portable::make_walk(shape, ceil_div<int64_t>(shape[0], ChainedScan::kTileElements), ChainedScan::kShift),
      portable::view_of(step.inputs[0]), portable::view_of(step.output)};
  const Operand state = temporary(Type::I32, scan.words());
  lower({op::Fill{-1, 0}, {}, state});
  scan.state = state.data<uint32_t>();
  launches_.push_back(chained_scan(gpu_, scan));
}

}  // namespace wayra::cuda
