// The delta rule for chunks of 16 tokens. With g the running sum of log_decay within a chunk, and S the state before
// it:
//   U = changes (V - exp(g) K S),  where changes = (I + A)^-1 diag(beta) and A[i][j < i] = beta[i] exp(g[i] - g[j])
//   k[i] k[j] O = exp(g) Q S + reads U,      where reads[i][j <= i] = exp(g[i] - g[j]) q[i] k[j] S = exp(g[last]) S +
//   K' exp(g[last] - g) U
// The two small matrices do not depend on S, so all chunks' are made at once. The rest is products on the tensor
// cores. Each takes three passes in tf32: in one, a head whose terms nearly cancel is off by over 1%.

#include "backends/cuda/kernels/delta_net.cuh"

namespace wayra::cuda {
namespace {

constexpr int kTokens = kDeltaChunkTokens;
constexpr int kPadding = 8;  // against bank conflicts

struct alignas(16) KeyChunk {
  float sides[2][kTokens][kMaxDeltaSize + kPadding];  // normed queries, then keys
};

struct alignas(16) HeadChunk {
  float changes[kTokens][kTokens + kPadding];
  float reads[kTokens][kTokens + kPadding];
  float since_start[kTokens], until_end[kTokens];  // how much fades
};

struct Chunked : DeltaNet {
  KeyChunk* key_chunks;    // [chunk][key head]
  HeadChunk* head_chunks;  // [chunk][head]
};

// A block takes a chunk of one key head, and a thread a pair of its tokens.
struct PrepareChunks : Chunked {
  struct Shared {
    float sides[2][kTokens][kMaxDeltaSize + 4];
    float lower[kTokens][kTokens];
    float fades[kTokens], strengths[kTokens];
  };

  static WAYRA_DEVICE int row() { return threadIdx.x / kTokens; }
  static WAYRA_DEVICE int column() { return threadIdx.x % kTokens; }

  WAYRA_DEVICE void norm_sides(Shared& shared, int token, bool present) const {
    KeyChunk& chunk = key_chunks[static_cast<int64_t>(blockIdx.x) * key_heads + blockIdx.y];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float values[kMaxDeltaSize / kTokens];
      float squares = 0;
#pragma unroll
      for (int i = 0; i < kMaxDeltaSize / kTokens; ++i) {
        values[i] = present ? query_or_key(side, token, blockIdx.y, i * kTokens + column()) : 0;
        squares += values[i] * values[i];
      }
      squares = lanes_sum<kTokens>(squares);
      const float factor = present ? rsqrtf((squares + op.epsilon) * (side == 0 ? key_size : 1)) : 0;
#pragma unroll
      for (int i = 0; i < kMaxDeltaSize / kTokens; ++i) {
        const int index = i * kTokens + column();
        chunk.sides[side][row()][index] = shared.sides[side][row()][index] = values[i] * factor;
      }
    }
  }

  // Of this thread's row with its column's key.
  static WAYRA_DEVICE float2 query_and_key_products(const Shared& shared) {
    float2 sums{};
#pragma unroll 8
    for (int i = 0; i < kMaxDeltaSize; i += 4) {
      const auto piece = [&](int side, int token) {
        return *reinterpret_cast<const float4*>(&shared.sides[side][token][i]);
      };
      const auto dot = [](float4 a, float4 b) { return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; };
      sums.x += dot(piece(0, row()), piece(1, column())), sums.y += dot(piece(1, row()), piece(1, column()));
    }
    return sums;
  }

  WAYRA_DEVICE void describe_head(Shared& shared, int head, int first_token, int count, float2 products) const {
    constexpr float kLeastLogDecay = -100;  // as good as none left, and differences of sums stay precise
    HeadChunk& chunk = head_chunks[static_cast<int64_t>(blockIdx.x) * heads + head];
    if (threadIdx.x < kWarp) {
      const float own = column() < count ? log_decay(first_token + column(), head) : 0;
      const float sum = lanes_running_sum<kTokens>(own < kLeastLogDecay ? kLeastLogDecay : own);
      if (row() == 0) {
        shared.fades[column()] = sum;
        shared.strengths[column()] = column() < count ? strength(first_token + column(), head) : 0;
      }
    }
    __syncthreads();
    const float fade = column() <= row() ? expf(shared.fades[row()] - shared.fades[column()]) : 0;
    chunk.reads[row()][column()] = fade * products.x;
    shared.lower[row()][column()] = shared.strengths[row()] * fade * products.y;
    if (column() == 0) chunk.since_start[row()] = expf(shared.fades[row()]);
    if (row() == kTokens - 1) chunk.until_end[column()] = fade;
    __syncthreads();
    if (row() == 0) {
      float solved[kTokens];
#pragma unroll
      for (int i = 0; i < kTokens; ++i) {
        solved[i] = i == column() ? shared.strengths[i] : 0;
#pragma unroll
        for (int j = 0; j < i; ++j) solved[i] -= shared.lower[i][j] * solved[j];
        chunk.changes[i][column()] = solved[i];
      }
    }
    __syncthreads();
  }

  WAYRA_DEVICE void run() const {
    __shared__ __align__(16) Shared shared;
    const auto [sequence, first_token, count] = find_chunk(blockIdx.x);
    if (count <= 0) return;
    norm_sides(shared, first_token + row(), row() < count);
    __syncthreads();
    const float2 products = query_and_key_products(shared);
    const int group = heads / key_heads;
    for (int i = 0; i < group; ++i) {
      describe_head(shared, op.tiled ? i * key_heads + blockIdx.y : blockIdx.y * group + i, first_token, count,
                    products);
    }
  }
};

// A warp carries 16 of a head's values through a sequence. Everything is transposed, with the values as an mma's rows,
// so the sums of one product are the first operand of the next. In lane 4g + t, element 2r + c of a tile of sums is
// value g + 8r at key or token 2t + c.
struct ScanChunks : Chunked {
  static constexpr int kWarps = 2;
  static constexpr int kMaxThreads = kWarps * kWarp;
  static constexpr int kValues = kWarps * 16;
  static constexpr int kKeyTiles = kMaxDeltaSize / 8;
  static constexpr int kStages = 3;

  struct Stage {
    KeyChunk keys;
    HeadChunk head;
  };

  using Tile = float[4];

  static WAYRA_DEVICE int sequence() { return blockIdx.x; }
  static WAYRA_DEVICE int head() { return blockIdx.y; }
  static WAYRA_DEVICE int value_of(int i) {
    return blockIdx.z * kValues + threadIdx.x / kWarp * 16 + lane_index() / 4 + i / 2 * 8;
  }
  static WAYRA_DEVICE int column_of(int tile, int i) { return 8 * tile + lane_index() % 4 * 2 + i % 2; }
  static WAYRA_DEVICE Stage& stage_of(int chunk) { return reinterpret_cast<Stage*>(shared_memory())[chunk % kStages]; }

  template <class T>
  static WAYRA_DEVICE void copy_whole(T& to, const T& from) {
#pragma unroll
    for (int first = 0; first < sizeof(T); first += kMaxThreads * 16) {
      const int offset = first + threadIdx.x * 16;
      if (offset < sizeof(T))
        copy_piece(shared_address(&to) + offset, reinterpret_cast<const std::byte*>(&from) + offset);
    }
  }

  WAYRA_DEVICE void fetch(int64_t first, int chunk, int chunks) const {
    if (chunk < chunks) {
      copy_whole(stage_of(chunk).keys, key_chunks[(first + chunk) * key_heads + key_head_of(head())]);
      copy_whole(stage_of(chunk).head, head_chunks[(first + chunk) * heads + head()]);
    }
    commit_pieces();
  }

  WAYRA_DEVICE void load_values(Tile (&values)[2], int first_token, int end) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int token = first_token + column_of(i / 4, i);
      values[i / 4][i % 4] = token < end ? value_at(token, head(), value_of(i % 4)) : 0;
    }
  }

  // The tensor cores read a float's top 19 bits. `rest` is what they miss.
  struct Operand {
    Tile whole, rest;
  };

  static WAYRA_DEVICE float rest_of(float x) { return x - __uint_as_float(__float_as_uint(x) & 0xffffe000); }

  // An mma's columns t and t + 4 stand for 2t and 2t + 1, in both operands.
  static WAYRA_DEVICE void as_operand(const Tile& sums, Operand& operand) {
#pragma unroll
    for (int i = 0; i < 4; ++i) operand.whole[i] = sums[i % 2 * 2 + i / 2], operand.rest[i] = rest_of(operand.whole[i]);
  }

  static WAYRA_DEVICE void multiply(Tile& sums, const Operand& a, float b0, float b1) {
    mma_tf32(sums, a.rest, b0, b1);
    mma_tf32(sums, a.whole, rest_of(b0), rest_of(b1));
    mma_tf32(sums, a.whole, b0, b1);
  }

  // sums += operand * matrix', over columns 8 * step to 8 * step + 7 of the matrix.
  template <int kWidth>
  static WAYRA_DEVICE void add_product(Tile (&sums)[2], const Operand& operand, const float (&matrix)[kTokens][kWidth],
                                       int step) {
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const auto b = *reinterpret_cast<const float2*>(&matrix[8 * tile + lane_index() / 4][column_of(step, 0)]);
      multiply(sums[tile], operand, b.x, b.y);
    }
  }

  static WAYRA_DEVICE void advance(const Stage& stage, const Tile (&values)[2], Tile (&state)[kKeyTiles],
                                   Tile (&results)[2]) {
    Operand operand;
    Tile recalled[2] = {};
#pragma unroll
    for (int step = 0; step < kKeyTiles; ++step) {
      as_operand(state[step], operand);
      add_product(results, operand, stage.keys.sides[0], step);
      add_product(recalled, operand, stage.keys.sides[1], step);
    }
    Tile changes[2] = {};
#pragma unroll
    for (int step = 0; step < 2; ++step) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float fade = stage.head.since_start[column_of(step, i)];
        results[step][i] *= fade;
        recalled[step][i] = values[step][i] - fade * recalled[step][i];
      }
      as_operand(recalled[step], operand);
      add_product(changes, operand, stage.head.changes, step);
    }
#pragma unroll
    for (int i = 0; i < 4 * kKeyTiles; ++i) state[i / 4][i % 4] *= stage.head.since_start[kTokens - 1];
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      as_operand(changes[step], operand);
      add_product(results, operand, stage.head.reads, step);
#pragma unroll
      for (int i = 0; i < 4; ++i) changes[step][i] *= stage.head.until_end[column_of(step, i)];
      as_operand(changes[step], operand);
      const auto* keys = &stage.keys.sides[1][column_of(step, 0)];
#pragma unroll
      for (int tile = 0; tile < kKeyTiles; ++tile) {
        multiply(state[tile], operand, keys[0][8 * tile + lane_index() / 4], keys[1][8 * tile + lane_index() / 4]);
      }
    }
  }

  WAYRA_DEVICE void run() const {
    const int begin = recurrence.row_starts[sequence()];
    const int end = recurrence.row_starts[sequence() + 1];
    const int first = first_chunk(sequence());
    const int chunks = ceil_div(end - begin, kTokens);
    if (chunks <= 0) return;
    for (int chunk = 0; chunk < kStages - 1; ++chunk) fetch(first, chunk, chunks);
    Tile state[kKeyTiles];
    const auto place_of = [&](int slot, int i) {
      return state_element(slot, head(), column_of(i / 4, i), value_of(i % 4));
    };
    const int loaded = recurrence.loads[sequence()];
#pragma unroll
    for (int i = 0; i < 4 * kKeyTiles; ++i) state[i / 4][i % 4] = value_or(place_of(loaded, i), 0);
    Tile values[2];
    load_values(values, begin, end);
    for (int chunk = 0, token = begin; chunk < chunks; ++chunk, token += kTokens) {
      await_pieces<kStages - 2>();
      __syncthreads();
      fetch(first, chunk + kStages - 1, chunks);
      Tile next_values[2];
      load_values(next_values, token + kTokens, end);
      Tile results[2] = {};
      advance(stage_of(chunk), values, state, results);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int own = token + column_of(i / 4, i);
        if (own < end && value_of(i % 4) < value_size) output_at(own, head(), value_of(i % 4)) = results[i / 4][i % 4];
        values[i / 4][i % 4] = next_values[i / 4][i % 4];
      }
    }
    const int saved = recurrence.saves[end - 1];
#pragma unroll
    for (int i = 0; i < 4 * kKeyTiles; ++i) {
      if (float* place = place_of(saved, i)) *place = state[i / 4][i % 4];
    }
  }
};

// Norms and gates the output where it lies. A warp takes a token's head.
struct GateHeads : DeltaNet {
  static constexpr int kWarps = kMaxThreads / kWarp;
  static constexpr int kHeld = kMaxDeltaSize / kWarp;

  WAYRA_DEVICE void run() const {
    const int token = blockIdx.x;
    const int head = blockIdx.y * kWarps + warp_index();
    if (head >= heads) return;
    float gated[kHeld];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const int index = i * kWarp + lane_index();
      const float result = index < value_size ? output_at(token, head, index) : 0;
      squares += result * result;
      gated[i] = result * output_gain(token, head, index);
    }
    const float factor = norm_factor(lanes_sum(squares));
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kWarp + lane_index() < value_size) output_at(token, head, i * kWarp + lane_index()) = gated[i] * factor;
    }
  }
};

}  // namespace

size_t delta_chunks_bytes(const DeltaNetArguments& net) {
  return net.chunks() * (net.key_heads * sizeof(KeyChunk) + net.heads * sizeof(HeadChunk));
}

std::vector<Launch> delta_net_by_chunks(const Gpu& gpu, const DeltaNetArguments& net, std::byte* workspace) {
  auto* key_chunks = reinterpret_cast<KeyChunk*>(workspace);
  const Chunked chunked{
      {{}, net}, key_chunks, reinterpret_cast<HeadChunk*>(key_chunks + size_t{1} * net.chunks() * net.key_heads)};
  return {make_launch(gpu, PrepareChunks{chunked}, dim3(net.chunks(), net.key_heads)),
          make_launch(gpu, ScanChunks{chunked},
                      dim3(net.sequences, net.heads, ceil_div(net.value_size, ScanChunks::kValues)),
                      ScanChunks::kMaxThreads, ScanChunks::kStages * sizeof(ScanChunks::Stage)),
          make_launch(gpu, GateHeads{{{}, net}}, dim3(net.tokens, ceil_div(net.heads, GateHeads::kWarps)))};
}

}  // namespace wayra::cuda
