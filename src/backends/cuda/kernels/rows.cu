// The kernel between two matrix-matrix products. A block takes a token. It finishes the step before, by summing its
// partials, or begins the step after, by norming and packing, or does both.

#include <algorithm>

#include "backends/cuda/kernels/block_reduce.cuh"
#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/epilogue.cuh"

namespace wayra::cuda {
namespace {

WAYRA_DEVICE void prefetch_line_to_l1(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }

// With kRouted, a token has a row for each of its experts.
template <bool kRouted>
struct Rows : KernelDefaults {
  static constexpr int kMaxThreads = 1024;
  static constexpr Release kRelease = Release::by_kernel;

  LinearArguments linear;
  Partials partials;  // none to pack the step's input instead of its output
  bool aligned;       // every row and vector can be read four floats at a time
  PackTarget target;
  bool keeps_row = false;  // in shared memory, between finishing and packing it

  static WAYRA_DEVICE float* kept_row() { return reinterpret_cast<float*>(shared_memory()); }

  template <int kWidth>
  static WAYRA_DEVICE Floats<kWidth> load(const float* array, int64_t index, float absent = 0) {
    if (array != nullptr) return Floats<kWidth>::load(array + index);
    Floats<kWidth> filled;
    for (float& value : filled.at) value = absent;
    return filled;
  }

  template <int kWidth, int kBatch>
  WAYRA_DEVICE void load_expert_rows(int first, int64_t stride, int64_t column, Floats<kWidth> (&parts)[kBatch]) const {
    const int slot = blockIdx.x * partials.count + first;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = first + i < partials.count ? partials.expert_rows[slot + i] : -1;
      parts[i] = load<kWidth>(row >= 0 ? partials.values : nullptr, row * stride + column);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = value_or(first + i < partials.count ? partials.weights : nullptr, slot + i, 1);
      for (float& value : parts[i].at) value *= weight;
    }
  }

  // Calls `store` with each row that takes this block's token.
  template <class Store>
  WAYRA_DEVICE void for_each_copy(Store store) const {
    const bool scatters = kRouted && target.copies.rows != nullptr;
    for (int i = 0; i < (scatters ? target.copies.count : 1); ++i) {
      const int row = scatters ? target.copies.rows[blockIdx.x * target.copies.count + i] : blockIdx.x;
      if (row >= 0) store(row);
    }
  }

  template <int kWidth>
  WAYRA_DEVICE Floats<kWidth> sum_partials(int projection, int row) const {
    constexpr int kBatch = 8;  // loads in flight
    const int64_t stride = linear.rows_before(linear.count);
    const int64_t column = linear.rows_before(projection) + row;
    Floats<kWidth> total = load<kWidth>(linear.projections[projection].bias, row);
    for (int first = 0; first < partials.count; first += kBatch) {
      Floats<kWidth> parts[kBatch];
      if constexpr (!kRouted) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          parts[i] = load<kWidth>(first + i < partials.count ? partials.values : nullptr,
                                  (int64_t{first + i} * linear.tokens + blockIdx.x) * stride + column);
        }
      } else {
        load_expert_rows(first, stride, column, parts);
      }
#pragma unroll
      for (int i = 0; i < kBatch * kWidth; ++i) total.at[i % kWidth] += parts[i / kWidth].at[i % kWidth];
    }
    return total;
  }

  template <int kWidth>
  WAYRA_DEVICE void finish() const {
    const int total = linear.rows_before(linear.outputs());
    for (int index = (blockIdx.y * blockDim.x + threadIdx.x) * kWidth; index < total;
         index += gridDim.y * blockDim.x * kWidth) {
      int projection = 0;
      int row = index;
      while (row >= linear.projections[projection].matrix.rows) row -= linear.projections[projection++].matrix.rows;
      const int64_t place = static_cast<int64_t>(blockIdx.x) * linear.projections[projection].matrix.rows + row;
      const auto residual = load<kWidth>(linear.residual, place);
      auto values = sum_partials<kWidth>(projection, row);
      const auto up = linear.gated() ? sum_partials<kWidth>(1, row) : values;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values.at[i] = combine(linear, values.at[i], up.at[i], residual.at[i]);
      values.store(linear.projections[projection].output + place);
      if (keeps_row) values.store(kept_row() + row);
    }
  }

  // Calls visit(x, weight, bias) for this thread's share of a row.
  template <int kWidth, class Visit>
  WAYRA_DEVICE void for_each(const float* row, int columns, Visit visit) const {
#pragma unroll 2
    for (int column = threadIdx.x * kWidth; column < columns; column += blockDim.x * kWidth) {
      const auto x = load<kWidth>(row, column);
      const auto weight = load<kWidth>(target.norm.weight, column, 1);
      const auto bias = load<kWidth>(target.norm.bias, column);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) visit(x.at[i], weight.at[i], bias.at[i]);
    }
  }

  template <int kWidth>
  WAYRA_DEVICE void pack(const float* row, int columns) const {
    const RowNorm& norm = target.norm;
    float mean = 0;
    if (norm.centered) {
      for_each<kWidth>(row, columns, [&](float x, float /*weight*/, float /*bias*/) { mean += x; });
      mean = block_sum(mean) / columns;
    }
    float sums[4] = {};  // of the squares of x, of x * weight, and of the bias; of the magnitudes of x * weight
    for_each<kWidth>(row, columns, [&](float x, float weight, float bias) {
      x -= mean;
      sums[0] += x * x, sums[1] += x * weight * (x * weight), sums[2] += bias * bias, sums[3] += fabsf(x * weight);
    });
    block_sums(sums);
    const float factor = norm.weight != nullptr ? rsqrtf(sums[0] / columns + norm.epsilon) : 1;
    // The length bounds every element, and is at most sqrt(columns) times the largest. Where squares leave f32's
    // range, the sum of the magnitudes stands in for it.
    constexpr float kLeastSquares = 1e-30F;
    const bool in_range = sums[1] > kLeastSquares && sums[1] < INFINITY;
    const float length = (in_range ? sqrtf(sums[1]) : sums[3]) * factor + sqrtf(sums[2]);
    const HalfRange range(length);
    if (threadIdx.x == 0) for_each_copy([&](int token) { target.rows.tokens[token] = {range.back, length * length}; });

    constexpr int kPair = kWidth == 1 ? 1 : 2;
    for (int piece = threadIdx.x; piece < target.rows.slices * 16; piece += blockDim.x) {
      float values[8] = {};
#pragma unroll
      for (int i = 0; i < 8; i += kPair) {
        const int column = piece / 16 * kSliceColumns + i / 2 * 32 + piece % 16 * 2 + i % 2;
        if (column >= columns) continue;
        const auto x = load<kPair>(row, column);
        const auto weight = load<kPair>(norm.weight, column, 1);
        const auto bias = load<kPair>(norm.bias, column);
        for (int j = 0; j < kPair; ++j)
          values[i + j] = ((x.at[j] - mean) * factor * weight.at[j] + bias.at[j]) * range.into;
      }
      const uint4 halves{pack_halves(values[0], values[1]), pack_halves(values[2], values[3]),
                         pack_halves(values[4], values[5]), pack_halves(values[6], values[7])};
      for_each_copy([&](int token) { at<uint4>(packed_piece(target.rows, token, piece / 16, piece % 16)) = halves; });
    }
  }

  template <int kWidth>
  WAYRA_DEVICE void run_with() const {
    const bool finishes = partials.values != nullptr;
    if (finishes) finish<kWidth>();
    if (target.rows.data == nullptr) return;
    if (finishes) __syncthreads();
    const int columns = finishes ? linear.projections[0].matrix.rows : linear.columns();
    const float* rows = finishes ? linear.projections[0].output : linear.input;
    pack<kWidth>(keeps_row ? kept_row() : rows + static_cast<int64_t>(blockIdx.x) * columns, columns);
  }

  WAYRA_DEVICE const float* norm_line() const {
    const bool present = target.norm.weight != nullptr && threadIdx.x < (target.rows.slices - 1) * 4;
    return present ? target.norm.weight + threadIdx.x * 32 : nullptr;
  }

  WAYRA_DEVICE int prepare() const {
    // A product has a multiprocessor to itself wherever it starts. Attention would crowd onto the first to fall idle.
    if (target.rows.data != nullptr) release_next_kernel();
    if (const float* line = norm_line()) prefetch_line(line);
    return 0;
  }

  WAYRA_DEVICE void run(int /*state*/) const {
    release_next_kernel();
    if (const float* line = norm_line()) prefetch_line_to_l1(line);
    if (aligned) {
      run_with<4>();
    } else {
      run_with<1>();
    }
  }
};

// With few tokens only latency counts, so a thread takes one load's worth. Many small blocks overlap better.
int threads_for(const Gpu& gpu, int tokens, int columns) {
  return std::min(round_up(ceil_div(columns, 4), kWarp),
                  tokens <= gpu.multiprocessors ? Rows<false>::kMaxThreads : 256);
}

bool are_aligned(std::initializer_list<const float*> addresses) {
  return std::ranges::all_of(addresses, is_float4_aligned);
}

}  // namespace

Launch pack_rows(const Gpu& gpu, const LinearArguments& linear, const PackTarget& target) {
  const bool aligned = linear.columns() % 4 == 0 && are_aligned({linear.input, target.norm.weight, target.norm.bias});
  const auto launch = [&](auto kernel) {
    return make_launch(gpu, kernel, linear.tokens, threads_for(gpu, linear.tokens, linear.columns()));
  };
  if (target.copies.rows != nullptr) return launch(Rows<true>{{}, linear, {}, aligned, target});
  return launch(Rows<false>{{}, linear, {}, aligned, target});
}

Launch finish_rows(const Gpu& gpu, const LinearArguments& linear, const Partials& partials, const PackTarget& target) {
  bool aligned = are_aligned({linear.residual, target.norm.weight, target.norm.bias});
  for (int i = 0; i < linear.count; ++i) {
    const LinearArguments::Projection& projection = linear.projections[i];
    aligned = aligned && projection.matrix.rows % 4 == 0 && are_aligned({projection.bias, projection.output});
  }
  // Packing needs the whole token in one block.
  constexpr int kPartColumns = 1024;
  const int columns = linear.rows_before(linear.outputs());
  const int parts = target.rows.data != nullptr ? 1 : ceil_div(columns, kPartColumns);
  constexpr int kMostKeptColumns = 8192;
  const bool keeps_row = target.rows.data != nullptr && columns <= kMostKeptColumns;
  const auto launch = [&](auto kernel) {
    return make_launch(gpu, kernel, dim3(linear.tokens, parts),
                       threads_for(gpu, linear.tokens, ceil_div(columns, parts)),
                       keeps_row ? columns * sizeof(float) : 0);
  };
  if (partials.expert_rows != nullptr) return launch(Rows<true>{{}, linear, partials, aligned, target, keeps_row});
  return launch(Rows<false>{{}, linear, partials, aligned, target, keeps_row});
}

}  // namespace wayra::cuda
