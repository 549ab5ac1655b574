// A block takes a row. Each thread keeps its own pieces of every source in shared memory, so only norms need a barrier.

#include <algorithm>

#include "backends/cuda/kernels/block_reduce.cuh"
#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/row_chain.h"

namespace wayra::cuda {
namespace {

// A thread takes kPieces pieces of four values.
template <int kPieces>
struct RowChain : KernelDefaults, RowChainArguments {
  static constexpr int kMaxThreads = 512;
  static constexpr int kBlocksPerMultiprocessor = 2;

  using Values = float[4 * kPieces];

  static WAYRA_DEVICE int column(int piece) { return 4 * (threadIdx.x + piece * blockDim.x); }
  WAYRA_DEVICE bool has(int piece) const { return column(piece) < width; }

  WAYRA_DEVICE float4* kept(int source, int piece) const {
    return reinterpret_cast<float4*>(shared_memory()) + (source * width + (has(piece) ? column(piece) : 0)) / 4;
  }

  WAYRA_DEVICE const float* row_of(int source) const {
    return sources[source].values + int64_t{blockIdx.x} * sources[source].row_stride;
  }

  WAYRA_DEVICE std::nullptr_t prepare(const Overlap& /*overlap*/) const {
    for (int source = 0; source < source_count; ++source) {
      if (sources[source].wide && threadIdx.x * kWarp < width) prefetch_line(row_of(source) + threadIdx.x * kWarp);
    }
    return nullptr;
  }

  WAYRA_DEVICE void take(int source, int64_t shift) const {
    const float* row = row_of(source) + shift;
    float4 seen[kPieces] = {};
    for (bool missing = true; missing;) {
      if (sources[source].wide) {
#pragma unroll
        for (int i = 0; i < kPieces; ++i) look_if(has(i), seen[i], row + column(i));
      } else {
        const float one = look(row);
        for (float4& piece : seen) piece = {one, one, one, one};
      }
      missing = false;
      for (const float4 piece : seen) missing |= shift != 0 && is_missing(piece);
    }
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (has(i)) *kept(source, i) = seen[i];
    }
  }

  // What is not relayed comes last, and may arrive during a norm.
  WAYRA_DEVICE void receive(std::nullptr_t /*state*/, const Relay& relay) const {
#pragma unroll 1
    for (int source = 0; source < source_count; ++source) {
      if (relay.input_shifts[source] != 0) take(source, relay.input_shifts[source]);
    }
#pragma unroll 1
    for (int source = 0; source < source_count; ++source) {
      if (relay.input_shifts[source] != 0) continue;
      if (!sources[source].wide) {
        take(source, 0);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kPieces; ++i) {
        if (has(i)) copy_piece(shared_address(kept(source, i)), row_of(source) + column(i));
      }
    }
    commit_pieces();
    if (relay.input_shifts[0] == 0) await_pieces<0>();
  }

  WAYRA_DEVICE void load(int source, Values& values) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float4 v = has(i) ? *kept(source, i) : float4{};
      values[4 * i] = v.x, values[4 * i + 1] = v.y, values[4 * i + 2] = v.z, values[4 * i + 3] = v.w;
    }
  }

  static WAYRA_DEVICE void take_sigmoid(Values& values) {
    for (float& x : values) x = __fdividef(1, 1 + __expf(-x));
  }

  WAYRA_DEVICE void normalize(Values& y, float epsilon) const {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 4 * kPieces; ++i) squares += has(i / 4) ? y[i] * y[i] : 0;
    const float factor = rsqrtf(__fdividef(block_sum(squares), width) + epsilon);
    for (float& x : y) x *= factor;
  }

  WAYRA_DEVICE void run(std::nullptr_t /*state*/, const Relay& relay) const {
    Values y;
    load(0, y);
#pragma unroll 1
    for (int index = 0, source = 0; index < link_count; ++index) {
      const Link link = links[index];
      if (link.kind == Link::Kind::add || link.kind == Link::Kind::multiply) {
        Values other;
        await_pieces<0>();
        load(++source, other);
        if (link.sigmoid) take_sigmoid(other);
#pragma unroll
        for (int i = 0; i < 4 * kPieces; ++i) y[i] = link.kind == Link::Kind::add ? y[i] + other[i] : y[i] * other[i];
      } else if (link.kind == Link::Kind::norm) {
        normalize(y, link.a);
      } else if (link.kind == Link::Kind::scale) {
        for (float& x : y) x = x * link.a + link.b;
      } else if (link.kind == Link::Kind::activate) {
        for (float& x : y) x = activate(activation, x);
      } else {
        take_sigmoid(y);
      }
    }
    float* row = output + int64_t{blockIdx.x} * output_stride;
    wait_for_kernel_before();
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (has(i)) deliver(row + column(i), Floats<4>{y[4 * i], y[4 * i + 1], y[4 * i + 2], y[4 * i + 3]}, relay);
    }
  }
};

template <int kPieces>
Launch launch_with(const Gpu& gpu, const RowChainArguments& chain) {
  const int threads = round_up(ceil_div(chain.width, 4 * kPieces), kWarp);
  return make_launch(gpu, RowChain<kPieces>{{}, chain}, chain.rows, threads,
                     sizeof(float) * chain.source_count * chain.width);
}

}  // namespace

Launch row_chain(const Gpu& gpu, const RowChainArguments& chain) {
  // Up to this many threads fit beside any matrix-vector kernel.
  constexpr int kFewThreads = 384;
  static_assert(RowChainArguments::kMaxWidth == 4 * 3 * RowChain<3>::kMaxThreads);
  const int pieces = ceil_div(chain.width, 4 * kFewThreads);
  Launch launch = (pieces == 1 ? launch_with<1> : pieces == 2 ? launch_with<2> : launch_with<3>)(gpu, chain);
  Traffic& traffic = launch.traffic;
  traffic.can_wait_late = traffic.reads_relayed_first = true;
  for (const auto& source : std::span(chain.sources, chain.source_count)) {
    const size_t last_row = size_t{1} * (chain.rows - 1) * source.row_stride;
    traffic.inputs.emplace_back(source.values, last_row + (source.wide ? chain.width : 1));
  }
  if (chain.rows == 1 || chain.output_stride == chain.width) {
    traffic.outputs.emplace_back(chain.output, size_t{1} * chain.rows * chain.width);
  }
  return launch;
}

}  // namespace wayra::cuda
