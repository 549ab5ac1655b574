// Every op on any strides, in f32. Models reach these only with F32 weights, an F32 cache or an unusual head size.

#include <algorithm>

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/rope.cuh"
#include "backends/cuda/kernels/view.cuh"
#include "backends/cuda/plain.h"
#include "base/error.h"

namespace wayra::cuda {
namespace {

// Calls body(task) for each task, with kLanes threads on each.
template <class Body, int kLanes>
struct ForEach : KernelDefaults {
  int64_t tasks;
  Body body;

  WAYRA_DEVICE void run() const {
    constexpr int kTasksInBlock = kMaxThreads / kLanes;
    for (int64_t task = int64_t{blockIdx.x} * kTasksInBlock + threadIdx.x / kLanes; task < tasks;
         task += int64_t{gridDim.x} * kTasksInBlock) {
      body(task);
    }
  }
};

template <int kLanes = 1, class Body>
Launch for_each(const Gpu& gpu, int64_t tasks, const Body& body) {
  constexpr int64_t kMaxBlocks = 1 << 16;
  const int64_t blocks =
      std::clamp<int64_t>(ceil_div<int64_t>(tasks * kLanes, KernelDefaults::kMaxThreads), 1, kMaxBlocks);
  return make_launch(gpu, ForEach<Body, kLanes>{{}, tasks, body}, blocks);
}

struct Copy {
  View x, output;

  WAYRA_DEVICE void operator()(int64_t element) const {
    const Index index = output.unravel(element);
    output.store(index, x.load(index));
  }
};

struct GetRows {
  View table, ids, output;

  WAYRA_DEVICE void operator()(int64_t element) const {
    const Index index = output.unravel(element);
    const int64_t row = ids.integer(index.at[1]);
    output.element(index) = row >= 0 && row < table.shape[1] ? table.element({index.at[0], row}) : 0;
  }
};

struct Binary {
  op::Binary op;
  View a, b, output;

  WAYRA_DEVICE void operator()(int64_t element) const {
    const Index index = output.unravel(element);
    output.element(index) =
        op.kind == op::Binary::Kind::add ? a.element(index) + b.element(index) : a.element(index) * b.element(index);
  }
};

struct Unary {
  op::Unary op;
  View x, output;

  WAYRA_DEVICE void operator()(int64_t element) const {
    const Index index = output.unravel(element);
    output.element(index) = apply(x.element(index));
  }

  WAYRA_DEVICE float apply(float value) const {
    switch (op.kind) {
      case op::Unary::Kind::silu:
        return value / (1 + expf(-value));
      case op::Unary::Kind::gelu:
        return value / (1 + expf(-1.59576912F * value * (1 + 0.044715F * value * value)));
      case op::Unary::Kind::gelu_erf:
        return 0.5F * value * erfcf(-0.70710678F * value);
      default:
        return tanhf(value);
    }
  }
};

// A warp takes a row.
struct Norm {
  op::Norm op;
  View x, output;
  const float* weight = nullptr;
  const float* bias = nullptr;

  WAYRA_DEVICE void operator()(int64_t row) const {
    const int64_t length = x.shape[0];
    Index index = x.unravel(row * length);
    int64_t& column = index.at[0];
    float mean = 0;
    if (op.centered) {
      for (column = lane_index(); column < length; column += kWarp) mean += x.element(index);
      mean = lanes_sum(mean) / length;
    }
    float squares = 0;
    for (column = lane_index(); column < length; column += kWarp)
      squares += (x.element(index) - mean) * (x.element(index) - mean);
    const float factor = 1 / sqrtf(lanes_sum(squares) / length + op.epsilon);
    for (column = lane_index(); column < length; column += kWarp) {
      output.element(index) = (x.element(index) - mean) * factor * value_or(weight, column, 1) + value_or(bias, column);
    }
  }
};

// A warp takes one row of the weight and kTokens rows of x.
struct MatMul {
  static constexpr int kTokens = 8;

  View weight, x, output;

  WAYRA_DEVICE void operator()(int64_t task) const {
    const int64_t row = task % weight.shape[1];
    const int64_t first = task / weight.shape[1] * kTokens;
    float sums[kTokens] = {};
#pragma unroll 4
    for (int64_t column = lane_index(); column < weight.shape[0]; column += kWarp) {
      const float value = weight.element({column, row});
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        if (first + i < x.shape[1]) sums[i] += value * x.element({column, first + i});
      }
    }
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      const float sum = lanes_sum(sums[i]);
      if (lane_index() == 0 && first + i < x.shape[1]) output.element({row, first + i}) = sum;
    }
  }
};

// A thread takes an element, and works if that is the first of a pair.
struct Rope {
  op::Rope op;
  View x, positions, frequencies, output;

  WAYRA_DEVICE void operator()(int64_t element) const {
    Index first = output.unravel(element);
    const int pairs = frequencies.shape[0];
    const int pair = first.at[0];
    if (pair >= 2 * pairs) output.element(first) = x.element(first);
    if (pair >= pairs) return;
    Index second = first;
    const int2 places = rope_places(op, pairs, pair);
    first.at[0] = places.x, second.at[0] = places.y;
    float low = x.element(first);
    float high = x.element(second);
    rope_apply(rope_turn(op, positions.integer(first.at[2]), frequencies.element({pair})), low, high);
    output.element(first) = low, output.element(second) = high;
  }
};

struct CacheAppend {
  View x, slots, cache;

  WAYRA_DEVICE void operator()(int64_t element) const {
    const Index index = x.unravel(element);
    const int slot = slots.integer(index.at[2]);
    if (slot < 0 || slot / kPageTokens >= cache.shape[3]) return;
    const float value = x.element(index);
    cache.store({index.at[0], slot % kPageTokens, index.at[1], slot / kPageTokens},
                cache.type == Type::F16 ? __half2float(saturate_half(value)) : value);
  }
};

// A warp takes up to kSpan dimensions of one head of one token.
struct Attention {
  static constexpr int kSpan = 4 * kWarp;

  op::Attention op;
  View q, keys, values, positions, row_starts, page_starts, pages, output;

  WAYRA_DEVICE void operator()(int64_t task) const {
    const int64_t size = q.shape[0];
    const int64_t spans = ceil_div<int64_t>(size, kSpan);
    const int64_t first = task % spans * kSpan + lane_index();
    const int64_t head = task / spans % q.shape[1];
    const int64_t token = task / spans / q.shape[1];
    const int64_t cache_head = head / (q.shape[1] / keys.shape[2]);
    int sequence = 0;
    while (sequence + 1 < page_starts.shape[0] && row_starts.integer(sequence + 1) <= token) ++sequence;
    const int last = positions.integer(op.causal ? token : row_starts.integer(sequence + 1) - 1);

    float sums[kSpan / kWarp] = {};
    float peak = -INFINITY;
    float total = 0;
    for (int position = op.window == 0 ? 0 : max(0, last + 1 - op.window); position <= last; ++position) {
      const int page = pages.integer(page_starts.integer(sequence) + position / kPageTokens);
      const auto place = [&](int64_t i) { return Index{i, position % kPageTokens, cache_head, page}; };
      float score = 0;
      for (int64_t i = lane_index(); i < size; i += kWarp) score += q.element({i, head, token}) * keys.load(place(i));
      score = lanes_sum(score) * op.scale;
      const float highest = fmaxf(peak, score);
      const float fade = expf(peak - highest);
      const float weight = expf(score - highest);
      peak = highest;
      total = total * fade + weight;
#pragma unroll
      for (int i = 0; i < kSpan / kWarp; ++i) {
        if (first + i * kWarp < size) sums[i] = sums[i] * fade + weight * values.load(place(first + i * kWarp));
      }
    }
#pragma unroll
    for (int i = 0; i < kSpan / kWarp; ++i) {
      if (first + i * kWarp < size) output.element({first + i * kWarp, head, token}) = sums[i] / total;
    }
  }
};

// A block takes kTokens tokens of one row.
struct Mask : KernelDefaults {
  static constexpr int kBatch = 8;  // loads in flight
  static constexpr int kTokens = kBatch * kMaxThreads;

  View logits, masks, index, output;

  WAYRA_DEVICE void run() const {
    constexpr int kBits = op::Mask::kBits;
    const int64_t row = blockIdx.x;
    const int64_t first = int64_t{blockIdx.y} * kTokens + threadIdx.x;
    const int mask = index.integer(row);
    const bool masked = mask >= 0 && mask < masks.shape[1];
    float values[kBatch];
    uint32_t words[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t token = first + i * kMaxThreads;
      values[i] = token < logits.shape[0] ? logits.element({token, row}) : 0;
      words[i] = token < logits.shape[0] && masked ? masks.element<uint32_t>({token / kBits, mask}) : ~0U;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t token = first + i * kMaxThreads;
      if (token < logits.shape[0]) output.element({token, row}) = words[i] >> token % kBits & 1 ? values[i] : -INFINITY;
    }
  }
};

struct Launcher {
  const Gpu& gpu;
  const std::vector<Operand>& in;
  const Operand& out;

  Launch operator()(op::Copy /*op*/) const { return for_each(gpu, out.shape.elements(), Copy{in[0], out}); }
  Launch operator()(op::GetRows /*op*/) const {
    return for_each(gpu, out.shape.elements(), GetRows{in[0], in[1], out});
  }
  Launch operator()(op::Binary op) const { return for_each(gpu, out.shape.elements(), Binary{op, in[0], in[1], out}); }
  Launch operator()(op::Unary op) const { return for_each(gpu, out.shape.elements(), Unary{op, in[0], out}); }
  Launch operator()(op::Norm op) const { return for_each<kWarp>(gpu, out.shape.rows(), Norm{op, in[0], out}); }
  Launch operator()(op::MatMul /*op*/) const {
    return for_each<kWarp>(gpu, out.shape[0] * ceil_div<int64_t>(out.shape[1], MatMul::kTokens),
                           MatMul{in[0], in[1], out});
  }
  Launch operator()(op::Rope op) const {
    return for_each(gpu, out.shape.elements(), Rope{op, in[0], in[1], in[2], out});
  }
  Launch operator()(op::CacheAppend /*op*/) const {
    return for_each(gpu, in[0].shape.elements(), CacheAppend{in[0], in[1], out});
  }
  Launch operator()(op::Attention op) const {
    return for_each<kWarp>(gpu, out.shape.rows() * ceil_div<int64_t>(out.shape[0], Attention::kSpan),
                           Attention{op, in[0], in[1], in[2], in[3], in[4], in[5], in[6], out});
  }
  Launch operator()(op::Mask /*op*/) const {
    return make_launch(gpu, Mask{{}, in[0], in[1], in[2], out},
                       dim3(out.shape[1], ceil_div<int64_t>(out.shape[0], Mask::kTokens)));
  }
  Launch operator()(const auto& op) const { fail("{} has no kernel among the plain ones", op_name(op)); }
};

}  // namespace

Launch normalize(const Gpu& gpu, const step::Normalize& step) {
  const step::ScaledNorm& norm = step.norm;
  return for_each<kWarp>(gpu, step.output.shape.rows(),
                         Norm{norm.op, step.input, step.output, norm.weight.data<float>(),
                              norm.bias ? norm.bias->data<float>() : nullptr});
}

Launch plain_op(const Gpu& gpu, const step::Plain& step) {
  return std::visit(Launcher{gpu, step.inputs, step.output}, step.op);
}

}  // namespace wayra::cuda
