#include "backends/cpu/general/vector_ops.h"

#include <array>
#include <cmath>
#include <utility>

#include "backends/cpu/targets.h"
#include "base/portable.h"
#include "base/small_float.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/general/vector_ops.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "backends/cpu/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace wayra::cpu::HWY_NAMESPACE {
namespace {

// Sums in f32 run over this many elements, and go on in f64.
constexpr int64_t kSegment = 4096;

HWY_INLINE Floats all(float value) { return hn::Set(kF32, value); }

// From an element of x to the one to fetch while it is written, if memory is the limit. The processor does not foresee
// a jump to the next row, nor read ahead while a row that it has is being written.
HWY_INLINE int64_t fetch_distance(const RowBatch& rows) {
  constexpr int64_t kLeast = 1024;
  constexpr int64_t kLongestRow = 32 << 10;
  return rows.length > kLongestRow ? kLeast : ceil_div(kLeast, rows.length) * rows.x.stride;
}

// y = value(part), for each part in order.
template <class Value>
HWY_INLINE void write_parts(float* y, int64_t count, bool streams, const float* fetched, const Value& value) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) {
    const Floats result = value(Part<true>{first, kLanes});
    if (streams) {
      __builtin_prefetch(fetched + first, 0, 2);
      hn::Stream(result, kF32, y + first);
    } else {
      hn::StoreU(result, kF32, y + first);
    }
  }
  if (first == count) return;
  const Part<false> rest{first, static_cast<size_t>(count - first)};
  rest.store(value(rest), y);
}

// prepare(row) gives the function of a part that write_parts takes.
template <class Prepare>
HWY_INLINE void map_rows(const RowBatch rows, const Prepare& prepare) {
  const int64_t distance = fetch_distance(rows);
  for (int64_t row = 0; row < rows.count; ++row) {
    write_parts(rows.y[row], rows.length, rows.streams, rows.x[row] + distance, prepare(row));
  }
  if (rows.streams) hwy::FlushStream();
}

template <class Function>
HWY_INLINE void map_vectors(const RowBatch& rows, const Function& function) {
  map_rows(rows, [&](int64_t row) HWY_ATTR {
    return [function, x = rows.x[row]](auto part) HWY_ATTR { return function(part.load(x)); };
  });
}

void copy(const RowBatch& rows) {
  map_vectors(rows, [](Floats x) HWY_ATTR { return x; });
}

// Four columns of kLanes rows. Blocks of a vector are loaded from different rows, which spares shuffles across blocks.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const float* x, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) <= 4) {
    return hn::LoadU(tag, x);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, x + hn::MaxLanes(half) * stride, stride), load_blocks(half, x, stride));
  }
}

HWY_INLINE void turn_four_columns(const float* x, int64_t stride, float* columns) {
  Floats rows[4];
  WAYRA_UNROLL for (int i = 0; i < 4; ++i) rows[i] = load_blocks(kF32, x + i * stride, stride);
  const Floats even[2] = {hn::InterleaveLower(kF32, rows[0], rows[2]), hn::InterleaveUpper(kF32, rows[0], rows[2])};
  const Floats odd[2] = {hn::InterleaveLower(kF32, rows[1], rows[3]), hn::InterleaveUpper(kF32, rows[1], rows[3])};
  WAYRA_UNROLL for (int64_t i = 0; i < 2; ++i) {
    hn::Store(hn::InterleaveLower(kF32, even[i], odd[i]), kF32, columns + 2 * i * kLanes);
    hn::Store(hn::InterleaveUpper(kF32, even[i], odd[i]), kF32, columns + (2 * i + 1) * kLanes);
  }
}

// Memory is quick only in runs of several lines, on both sides. So a tile is turned into `scratch`, a band of kLanes
// rows of x at a time, while the tile before it is written from there, a row of y at a time.
void transpose(const RowBatch& batch, float* scratch) {
  const RowBatch rows = batch;
  const int64_t band = (rows.count + 4) * kLanes;  // the padding keeps bands off each other's cache sets
  float* filling = scratch;
  float* filled = scratch + kTransposeScratchFloats / 2;
  int64_t filled_length = 0;
  for (int64_t start = 0; start < rows.length || filled_length > 0; start += kTransposedTileLength) {
    int64_t written = filled_length > 0 ? 0 : rows.count;
    const auto write_rows = [&](int64_t end) HWY_ATTR {
      for (; written < end; ++written) {
        float* y = rows.y[written] + start - kTransposedTileLength;
        const float* from = filled + written * kLanes;
        for (int64_t i = 0; i < filled_length; i += kLanes, from += band) {
          rows.streams ? hn::Stream(hn::Load(kF32, from), kF32, y + i) : hn::StoreU(hn::Load(kF32, from), kF32, y + i);
        }
      }
    };
    const int64_t length = std::clamp<int64_t>(rows.length - start, 0, kTransposedTileLength);
    int64_t turned = 0;
    for (int64_t first = 0; first < length; first += kLanes) {
      for (int64_t column = 0; column < rows.count; column += 16) {
        const float* x = rows.x[start + first] + column;
        float* to = filling + first / kLanes * band + column * kLanes;
        WAYRA_UNROLL for (int64_t i = 0; i < 16; i += 4) turn_four_columns(x + i, rows.x.stride, to + i * kLanes);
        turned += int64_t{16} * kLanes;
        write_rows(turned / kTransposedTileLength);
      }
    }
    write_rows(rows.count);
    std::swap(filling, filled);
    filled_length = length;
  }
  if (rows.streams) hwy::FlushStream();
}

// Without instructions for F16, Highway's conversions lose infinity and NaN.
constexpr bool kConvertsF16 = HWY_TARGET != HWY_SSE2 && HWY_TARGET < HWY_EMU128;

void widen(Type type, const uint16_t* x, int64_t count, float* y) {
  int64_t i = 0;
  for (; kConvertsF16 && i + kLanes <= count; i += kLanes) {
    hn::StoreU(type == Type::F16 ? load_floats(reinterpret_cast<const hwy::float16_t*>(x + i))
                                 : load_floats(reinterpret_cast<const hwy::bfloat16_t*>(x + i)),
               kF32, y + i);
  }
  for (; i < count; ++i) y[i] = type == Type::F16 ? from_f16(x[i]) : from_bf16(x[i]);
}

void narrow(Type type, const float* x, int64_t count, uint16_t* y) {
  if (type == Type::BF16) {
    for (int64_t i = 0; i < count; ++i) y[i] = to_bf16(x[i]);
    return;
  }
  int64_t i = 0;
  constexpr hn::Rebind<hwy::float16_t, decltype(kF32)> kHalves;
  for (; kConvertsF16 && i + kLanes <= count; i += kLanes) {
    hn::StoreU(hn::DemoteTo(kHalves, hn::LoadU(kF32, x + i)), kHalves, reinterpret_cast<hwy::float16_t*>(y + i));
  }
  for (; i < count; ++i) y[i] = to_f16(x[i]);
}

HWY_INLINE Floats bounded(Floats x, float lowest, float highest) {
  return hn::IfThenElse(hn::Lt(x, all(lowest)), all(lowest), at_most(x, all(highest)));
}

float apply_library_function(op::Unary::Kind kind, float x) {
  using Kind = op::Unary::Kind;
  if (kind == Kind::elu) return x < 0 ? std::expm1(x) : x;
  if (kind == Kind::softplus) return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
  if (kind == Kind::exp) return std::exp(x);
  if (kind == Kind::log) return std::log(x);
  return kind == Kind::sin ? std::sin(x) : std::cos(x);
}

// One function for all kinds keeps the code small, and its branch is always foreseen.
HWY_NOINLINE Floats apply(const op::Unary& op, Floats x) {
  using Kind = op::Unary::Kind;
  const auto hard_sigmoid = [&]() HWY_ATTR { return bounded(hn::Div(hn::Add(x, all(3)), all(6)), 0, 1); };
  const auto step = [](Floats value) HWY_ATTR { return hn::IfThenElseZero(hn::Gt(value, all(0)), all(1)); };
  switch (op.kind) {
    case Kind::silu:
    case Kind::gelu:
    case Kind::gelu_erf:
    case Kind::tanh:
      return activate(op.kind, x);
    case Kind::gelu_quick:
      return hn::Mul(x, sigmoid(hn::Mul(x, all(1.702F))));
    case Kind::relu:
      return hn::IfThenZeroElse(hn::Lt(x, all(0)), x);
    case Kind::leaky_relu:
      return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(x, all(op.a)), x);
    case Kind::sigmoid:
      return sigmoid(x);
    case Kind::hardsigmoid:
      return hard_sigmoid();
    case Kind::hardswish:
      return hn::Mul(x, hard_sigmoid());
    case Kind::sqr:
      return hn::Mul(x, x);
    case Kind::sqrt:
      return hn::Sqrt(x);
    case Kind::abs:
      return hn::Abs(x);
    case Kind::neg:
      return hn::Neg(x);
    case Kind::sgn:
      return hn::Sub(step(x), step(hn::Neg(x)));
    case Kind::step:
      return step(x);
    case Kind::scale:
      return hn::MulAdd(x, all(op.a), all(op.b));
    case Kind::clamp:
      return bounded(x, op.a, op.b);
    case Kind::soft_cap:
      return hn::Mul(all(op.a), tanh(hn::Div(x, all(op.a))));
    default:
      std::array<float, kLanes> lanes;
      hn::StoreU(x, kF32, lanes.data());
      for (float& lane : lanes) lane = apply_library_function(op.kind, lane);
      return hn::LoadU(kF32, lanes.data());
  }
}

void unary(const op::Unary& op, const RowBatch& rows) {
  map_vectors(rows, [&op](Floats x) HWY_ATTR { return apply(op, x); });
}

void binary(op::Binary::Kind kind, const RowBatch& rows, FloatRows other) {
  using Kind = op::Binary::Kind;
  map_rows(rows, [&](int64_t row) HWY_ATTR {
    return [kind, x = rows.x[row], z = other[row]](auto part) HWY_ATTR {
      const Floats a = part.load(x);
      const Floats b = part.load(z);
      if (kind == Kind::add) return hn::Add(a, b);
      if (kind == Kind::mul) return hn::Mul(a, b);
      if (kind == Kind::sub) return hn::Sub(a, b);
      return kind == Kind::div ? hn::Div(a, b) : clamped_swiglu(a, b);
    };
  });
}

HWY_INLINE auto standardize(const float* x, Moments found) {
  return [x, found](auto part) HWY_ATTR { return hn::Mul(hn::Sub(part.load(x), all(found.mean)), all(found.scale)); };
}

// The first pass over each row also writes the row before, so that memory is read and written at the same time.
// Its sums are those of moments().
void stream_norm(const op::Norm op, const RowBatch rows) {
  const int64_t distance = fetch_distance(rows);
  const auto size = static_cast<float>(rows.length);
  Moments found = moments(op, rows.x[0], rows.length);
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* next = rows.x[std::min(row + 1, rows.count - 1)];
    const auto result = standardize(rows.x[row], found);
    const float sum = sum_parts(rows.length, [=, y = rows.y[row]](auto part, Floats sums) HWY_ATTR {
      __builtin_prefetch(next + distance + part.first, 0, 2);
      part.count == kLanes ? hn::Stream(result(part), kF32, y + part.first) : part.store(result(part), y);
      const Floats x = part.load(next);
      return op.centered ? hn::Add(sums, x) : hn::MulAdd(x, x, sums);
    });
    found.mean = op.centered ? sum / size : 0;
    found.scale = 1 / std::sqrt((op.centered ? sum_squares(next, rows.length, found.mean) : sum) / size + op.epsilon);
  }
  hwy::FlushStream();
}

// It rounds as the fused steps do, so that a cache holds the same bits however its step was planned.
void norm(const op::Norm& op, const RowBatch& rows) {
  if (rows.streams) return stream_norm(op, rows);
  map_rows(rows, [&](int64_t row) HWY_ATTR { return standardize(rows.x[row], moments(op, rows.x[row], rows.length)); });
}

void l2_norm(const op::L2Norm& op, const RowBatch& rows) {
  map_rows(rows, [&](int64_t row) HWY_ATTR {
    return standardize(rows.x[row], {0, 1 / std::max(std::sqrt(sum_squares(rows.x[row], rows.length)), op.epsilon)});
  });
}

void softmax(const op::Softmax& op, const RowBatch& rows, FloatRows mask) {
  for (int64_t row = 0; row < rows.count; ++row) {
    const float* x = rows.x[row];
    const float* added = mask.data != nullptr ? mask[row] : nullptr;
    float* y = rows.y[row];
    Floats peaks = all(-INFINITY);
    for_each_part(rows.length, [&](auto part) HWY_ATTR {
      const Floats scores = hn::Mul(part.load(x), all(op.scale));
      const Floats masked = added != nullptr ? hn::Add(scores, part.load(added)) : scores;
      part.store(masked, y);
      peaks = hn::IfThenElse(hn::And(hn::FirstN(kF32, part.count), hn::Gt(masked, peaks)), masked, peaks);
    });
    const float peak = hn::ReduceMax(kF32, peaks);
    const Floats shift = all(peak == -INFINITY ? 0 : peak);
    double total = 0;
    for (float* first = y; first < y + rows.length; first += kSegment) {
      Floats sums = all(0);
      for_each_part(std::min(kSegment, y + rows.length - first), [&](auto part) HWY_ATTR {
        const Floats weights = part.clear_missing(exp_of_negative(hn::Sub(part.load(first), shift)));
        part.store(weights, first);
        sums = hn::Add(sums, weights);
      });
      total += hn::ReduceSum(kF32, sums);
    }
    write_parts(y, rows.length, false, y, standardize(y, {0, total == 0 ? 0 : static_cast<float>(1 / total)}));
  }
}

// Within blocks of four lanes, and then from block to block.
template <class Tag>
HWY_INLINE Floats running_sums(Tag tag, hn::Vec<Tag> x) {
  x = hn::Add(x, hn::ShiftLeftLanes<1>(tag, x));
  x = hn::Add(x, hn::ShiftLeftLanes<2>(tag, x));
  if constexpr (kLanes > 4) x = hn::Add(x, hn::SlideUpBlocks<1>(tag, hn::Broadcast<3>(x)));
  if constexpr (kLanes > 8) x = hn::Add(x, hn::SlideUpBlocks<2>(tag, hn::Broadcast<3>(x)));
  return x;
}

void cumsum(const RowBatch& batch) {
  const RowBatch rows = batch;
  const int64_t distance = fetch_distance(rows);
  for (int64_t row = 0; row < rows.count; ++row) {
    double total = 0;
    for (int64_t first = 0; first < rows.length; first += kSegment) {
      const float* x = rows.x[row] + first;
      const Floats before = all(static_cast<float>(total));
      Floats carried = all(0);
      write_parts(rows.y[row] + first, std::min(kSegment, rows.length - first), rows.streams, x + distance,
                  [&](auto part) HWY_ATTR {
                    const Floats sums = running_sums(kF32, part.load(x));
                    const Floats result = hn::Add(before, hn::Add(carried, sums));
                    carried = hn::Add(carried, hn::BroadcastLane<kLanes - 1>(sums));
                    return result;
                  });
      total += hn::GetLane(carried);
    }
  }
  if (rows.streams) hwy::FlushStream();
}

double sum(const float* x, int64_t count) {
  double total = 0;
  for (int64_t first = 0; first < count; first += kSegment) {
    total += sum_parts(std::min(kSegment, count - first),
                       [=](auto part, Floats sums) HWY_ATTR { return hn::Add(sums, part.load(x + first)); });
  }
  return total;
}

// kRows rows of x by four of `a`. Each sum has the same order in any tile.
template <int kRows>
HWY_INLINE void dots_of_tile(const RowBatch& rows, int64_t row, FloatRows a, int64_t output, int64_t outputs) {
  constexpr int kOutputs = 4;
  Floats sums[kRows * kOutputs];
  const float* weights[kOutputs];
  WAYRA_UNROLL for (Floats& one : sums) one = all(0);
  WAYRA_UNROLL for (int j = 0; j < kOutputs; ++j) weights[j] = a[std::min(output + j, outputs - 1)];
  const FloatRows x{rows.x[row], rows.x.stride};
  for_each_part(rows.length, [&](auto part) HWY_ATTR {
    WAYRA_UNROLL for (int i = 0; i < kRows * kOutputs; ++i) {
      sums[i] = hn::MulAdd(part.load(x[i % kRows]), part.load(weights[i / kRows]), sums[i]);
    }
  });
  WAYRA_UNROLL for (int i = 0; i < kRows * kOutputs; ++i) {
    rows.y[row + i % kRows][std::min(output + i / kRows, outputs - 1)] = hn::ReduceSum(kF32, sums[i]);
  }
}

void dots(const RowBatch& rows, FloatRows a, int64_t outputs) {
  for (int64_t output = 0; output < outputs; output += 4) {
    int64_t row = 0;
    for (; row + 3 <= rows.count; row += 3) dots_of_tile<3>(rows, row, a, output, outputs);
    for (; row < rows.count; ++row) dots_of_tile<1>(rows, row, a, output, outputs);
  }
}

}  // namespace

const VectorOps* general_ops() {
  static constexpr VectorOps kOps{copy, transpose, widen,   narrow, unary, binary,
                                  norm, l2_norm,   softmax, cumsum, sum,   dots};
  return &kOps;
}

}  // namespace wayra::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace wayra::cpu {

HWY_EXPORT(general_ops);

const VectorOps& vector_ops() { return *HWY_DYNAMIC_DISPATCH(general_ops)(); }

}  // namespace wayra::cpu
#endif
