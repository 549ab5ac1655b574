#include "backends/portable/general/walks.h"

#include <algorithm>
#include <bit>

#include "base/portable.h"

namespace wayra::portable {
namespace {

int coding_of(Type type) {
  switch (type) {
    case Type::F16:
      return kAsF16;
    case Type::BF16:
      return kAsBF16;
    case Type::I32:
      return kAsI32;
    case Type::Q8_0:
      return kAsQ8_0;
    case Type::Q4_0:
      return kAsQ4_0;
    default:
      return kAsWord;
  }
}

}  // namespace

Placed make_temporary(Planner& planner, Type type, const Shape& shape) {
  return {Layout::dense(type, shape), planner.workspace(byte_size(type, shape))};
}

Operand as_operand(const Placed& x) {
  struct Origin final : Buffer {
    Origin() : Buffer(nullptr, 0, false) {}
  };
  static Origin origin;
  return {x, &origin, x.data.bits};
}

PlainView view_of(const Placed& x) {
  const TypeInfo& info = type_info(x.type);
  const auto stride = [&](int axis) { return x.shape[axis] == 1 ? 0 : x.strides[axis] / info.block * info.bytes; };
  PlainView view{x.data,    x.shape[0],       info.block > 1 ? info.bytes : stride(0), stride(1), stride(2),
                 stride(3), coding_of(x.type)};
  const i64 starts = static_cast<i64>(x.data.bits) | view.stride1 | view.stride2 | view.stride3;
  view.aligned = info.block == 1 && x.strides[0] == 1 && x.shape[0] % 4 == 0 && starts % (i64{4} * info.bytes) == 0;
  return view;
}

PlainView bits_of(const Placed& x) {
  PlainView view = view_of(x);
  view.coding = view.coding < kAsShort ? kAsWord : kAsShort;
  return view;
}

PlainIndices indices_of(const Placed& x) { return {x.data, x.strides[0], x.shape[0]}; }

int ceil_log2(int64_t count) { return static_cast<int>(std::bit_width(static_cast<uint64_t>(count - 1))); }

int usual_threads(const Limits& limits) { return std::min(limits.max_threads, 256); }

int team_shift(int64_t count, int most) {
  return ceil_log2(std::min<int64_t>(ceil_div<int64_t>(count, kPieceElements), most));
}

PlainWalk make_walk(const Shape& shape, int64_t parts, int shift) {
  return {shape[1], shape[2], shape.rows(), parts, shift};
}

Grid grid_for(const Limits& limits, std::string_view kernel, const PlainWalk& walk, int shared_words_of_thread) {
  const int threads = std::max(usual_threads(limits), 1 << walk.shift);
  return {{.kernel = kernel, .threads = threads, .shared_words = shared_words_of_thread * threads},
          spread(ceil_div<int64_t>(walk.rows * walk.parts, threads >> walk.shift))};
}

}  // namespace wayra::portable
