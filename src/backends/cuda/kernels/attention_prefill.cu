// Attention for many tokens of a sequence. A block takes 128 queries that share a cache head, which are the heads of a
// few adjacent tokens, and walks the sequence a page at a time. Keys arrive while values are used, and values while
// keys are.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/flash.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace wayra::cuda {
namespace {

constexpr int kQueries = 128;

// Queries as f16, each with the factor of its scores.
struct Queries {
  uint16_t* values;
  float* factors;

  Queries(const AttentionArguments& attention, std::byte* workspace)
      : values(reinterpret_cast<uint16_t*>(workspace)),
        factors(reinterpret_cast<float*>(values + static_cast<size_t>(attention.tokens) * attention.heads *
                                                      attention.head_size)) {}
};

// A block takes a token.
struct PrepareHeads : KernelDefaults {
  static constexpr int kMaxThreads = 512;
#if __CUDA_ARCH__ >= 800  // older GPUs hold too few threads
  static constexpr int kBlocksPerMultiprocessor = 4;
#endif

  AttentionArguments attention;
  Queries queries;

  WAYRA_DEVICE void run() const {
    __shared__ Turns turns;
    const int token = blockIdx.x;
    const int slot = attention.slots[token];
    fill_turns(attention, attention.sequences.positions[token], turns);
    __syncthreads();
    for (int index = warp_index(); index < attention.heads + 2 * attention.cache_heads; index += kMaxThreads / kWarp) {
      const int past_queries = index - attention.heads;
      const int side = past_queries < 0 ? -1 : past_queries >= attention.cache_heads;
      const int own = side < 0 ? index : past_queries - side * attention.cache_heads;
      Head head(attention, side, token, own, turns);
      uint16_t* row = nullptr;
      if (side < 0) {
        const int64_t query = static_cast<int64_t>(token) * attention.heads + own;
        const float factor = head.fit_query(attention.op.scale);
        if (lane_index() == 0) queries.factors[query] = factor;
        row = queries.values + query * attention.head_size;
      } else {
        row = cache_row(attention, side, slot / kPageTokens, own, slot % kPageTokens);
      }
      head.for_each([&](int place, uint16_t bits) { row[place] = bits; });
    }
  }
};

// A block's queries. Query i of a sequence is head i % group of its token i / group.
struct QueryTile {
  int sequence = -1;
  int first_token, first_position;  // of the sequence
  int first, count;
  int least_horizon;  // the position that every query sees up to, beyond its own
};

template <int kSize, bool kWgmma>
struct PrefillAttention : KernelDefaults {
  static constexpr int kBlocksPerMultiprocessor = kWgmma ? 2 : 1;
  static constexpr Release kRelease = Release::after_wait;
  static constexpr int kTileBytes = kPageTokens * kSize * 2;
  static constexpr int kSharedBytes = 2 * kTileBytes + kQueries * kSize * 2;

  using State = Flash<kSize, kPageTokens>;

  AttentionArguments attention;
  Queries queries;

  static WAYRA_DEVICE std::byte* key_tile() { return shared_memory(); }
  static WAYRA_DEVICE std::byte* value_tile() { return shared_memory() + kTileBytes; }
  static WAYRA_DEVICE std::byte* query_tile() { return shared_memory() + 2 * kTileBytes; }
  static WAYRA_DEVICE int cache_head() { return blockIdx.x; }

  // A sequence's last tiles have the most keys, so they start first.
  WAYRA_DEVICE QueryTile find_tile() const {
    int index = blockIdx.y + blockIdx.z * gridDim.y;
    for (int sequence = 0; sequence < attention.sequence_count; ++sequence) {
      const int first_token = attention.sequences.row_starts[sequence];
      const int count = (attention.sequences.row_starts[sequence + 1] - first_token) * attention.group;
      const int tiles = ceil_div(count, kQueries);
      if (index < tiles) {
        const int first = (tiles - 1 - index) * kQueries;
        const int position = attention.sequences.positions[first_token];
        return {sequence,
                first_token,
                position,
                first,
                min(kQueries, count - first),
                attention.op.causal ? 0 : position + count / attention.group - 1};
      }
      index -= tiles;
    }
    return {};
  }

  // Rows past the tile's end repeat its last query. Gives the token within the sequence, and the head.
  WAYRA_DEVICE int2 query_at(const QueryTile& tile, int row) const {
    const int query = tile.first + min(row, tile.count - 1);
    return {query / attention.group, cache_head() * attention.group + query % attention.group};
  }

  WAYRA_DEVICE int64_t query_index(const QueryTile& tile, int2 query) const {
    return static_cast<int64_t>(tile.first_token + query.x) * attention.heads + query.y;
  }

  WAYRA_DEVICE void fetch_queries(const QueryTile& tile) const {
    const int row = threadIdx.x / 2;
    const uint16_t* values = queries.values + query_index(tile, query_at(tile, row)) * attention.head_size;
#pragma unroll
    for (int i = 0; i < kSize / 8; i += 2) {
      const int piece = i + threadIdx.x % 2;
      const bool present = piece * 8 < attention.head_size;
      copy_piece(shared_address(query_tile()) + swizzled(kQueries, row, piece), values + (present ? piece * 8 : 0),
                 present);
    }
  }

  WAYRA_DEVICE void fetch(int side, int page, int rows) const {
    fetch_tile<kSize, kPageTokens, kMaxThreads>(side == 0 ? key_tile() : value_tile(),
                                                cache_row(attention, side, page, cache_head(), 0), rows,
                                                attention.head_size, threadIdx.x);
  }

  static WAYRA_DEVICE void await_tile() {
    await_pieces<0>();
    if constexpr (kWgmma) fence_async_proxy();
    __syncthreads();
  }

  // `meanwhile` runs while the tensor cores do.
  template <class Meanwhile>
  static WAYRA_DEVICE void score(int warp, typename State::Scores& scores, Meanwhile meanwhile) {
    if constexpr (kWgmma) {
      const uint64_t a = panel_descriptor(query_tile() + swizzled(kQueries, warp / 4 * 64, 0));
      const uint64_t b = panel_descriptor(key_tile());
      wgmma_begin();
      wgmma_shared<false>(scores, a, b);
#pragma unroll
      for (int piece = 2; piece < kSize / 8; piece += 2) {
        wgmma_shared<true>(scores, a + swizzled(kQueries, 0, piece) / 16, b + swizzled(kPageTokens, 0, piece) / 16);
      }
      wgmma_commit();
      meanwhile();
      wgmma_wait<0>();
      pin(scores);
    } else {
      meanwhile();
      State::score(query_tile(), kQueries, warp * 16, key_tile(), scores);
    }
  }

  template <class Meanwhile>
  static WAYRA_DEVICE void add_values(State& state, typename State::Weights& weights, Meanwhile meanwhile) {
    if constexpr (kWgmma) {
      const uint64_t b = panel_descriptor(value_tile());
      pin(state.output);
      for (auto& step : weights) pin(step);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < kPageTokens / 16 * (kSize / 64); ++i) {
        const int step = i / (kSize / 64);
        const int panel = i % (kSize / 64);
        wgmma<64, true>(state.output + 32 * panel, weights[step], b + swizzled(kPageTokens, 16 * step, 8 * panel) / 16);
      }
      wgmma_commit();
      meanwhile();
      wgmma_wait<0>();
      pin(state.output);
    } else {
      meanwhile();
      state.add_values(weights, value_tile());
    }
  }

  WAYRA_DEVICE void write(const QueryTile& tile, const State& state, int first_row) const {
    const int t = lane_index() % 4;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float inverse = 1 / lanes_sum<4>(state.total[r]);
      if (first_row + 8 * r >= tile.count) continue;
      const int2 query = query_at(tile, first_row + 8 * r);
      const auto pair = [&](int j) {
        return float2{state.output[4 * j + 2 * r] * inverse, state.output[4 * j + 2 * r + 1] * inverse};
      };
      if (attention.packed_output.data == nullptr) {
        auto* row = reinterpret_cast<float2*>(attention.output + query_index(tile, query) * attention.head_size);
#pragma unroll
        for (int j = 0; j < kSize / 8; ++j) {
          if (8 * j < attention.head_size) row[4 * j + t] = pair(j);
        }
        continue;
      }
      // A lane's pairs 32 apart are adjacent words of one piece.
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        struct alignas(kSize / 8) Words {
          uint32_t at[kSize / 32];
        } words;
#pragma unroll
        for (int i = 0; i < kSize / 32; ++i) words.at[i] = pack_halves(pair(j + 4 * i).x, pair(j + 4 * i).y);
        at<Words>(packed_pair(attention.packed_output, tile.first_token + query.x, query.y * kSize + 8 * j + 2 * t)) =
            words;
      }
    }
  }

  WAYRA_DEVICE void attend() const {
    const QueryTile tile = find_tile();
    if (tile.sequence < 0) return;
    const int warp = warp_index();
    const int first_row = warp * 16 + lane_index() / 4;
    const int2 own[2] = {query_at(tile, first_row), query_at(tile, first_row + 8)};
    const float factors[2] = {queries.factors[query_index(tile, own[0])], queries.factors[query_index(tile, own[1])]};
    const auto horizon = [&](int2 query) { return max(tile.first_position + query.x, tile.least_horizon); };
    const int positions[2] = {horizon(own[0]), horizon(own[1])};
    const int lowest = horizon(query_at(tile, 0));
    const int length = horizon(query_at(tile, kQueries)) + 1;
    const int window = attention.op.window;
    const int32_t* pages = attention.sequences.pages + attention.sequences.page_starts[tile.sequence];

    int key = window == 0 ? 0 : max(0, lowest + 1 - window) / kPageTokens * kPageTokens;
    int page = pages[key / kPageTokens];
    fetch_queries(tile);
    fetch(0, page, length - key);
    State state;
    for (; key < length; key += kPageTokens) {
      const int next_rows = length - key - kPageTokens;
      const int next_page = next_rows > 0 ? pages[key / kPageTokens + 1] : page;
      typename State::Scores scores;
      typename State::Weights weights;
      await_tile();
      score(warp, scores, [&] { fetch(1, page, length - key); });
      if (key + kPageTokens - 1 > lowest || (window != 0 && length - key > window)) {
        state.mask(scores, {positions[0] - key, positions[1] - key}, window);
      }
      state.weigh(scores, factors, weights);
      await_tile();
      page = next_page;
      add_values(state, weights, [&] { fetch(0, page, next_rows); });
    }
    await_pieces<0>();
    write(find_tile(), state, first_row);
  }

  WAYRA_DEVICE void run() const {
    if constexpr (!kWgmma || kCompiledWithWgmma) attend();
  }
};

template <int kSize, bool kWgmma>
Launch launch_with(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  const PrefillAttention<kSize, kWgmma> kernel{{}, attention, Queries(attention, workspace)};
  const int tiles = ceil_div(attention.tokens * attention.group, kQueries) + attention.sequence_count - 1;
  const int layers = ceil_div(tiles, kMaxGridRows);
  return make_launch(gpu, kernel, dim3(attention.cache_heads, ceil_div(tiles, layers), layers), kernel.kMaxThreads,
                     kernel.kSharedBytes);
}

}  // namespace

size_t prefill_workspace_bytes(const AttentionArguments& attention) {
  return (sizeof(uint16_t) * attention.head_size + sizeof(float)) * attention.tokens * attention.heads;
}

Launch prepare_heads(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  return make_launch(gpu, PrepareHeads{{}, attention, Queries(attention, workspace)}, attention.tokens);
}

Launch prefill_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  const bool small = attention.padded_head_size() == 64;
  if (gpu.wgmma) return (small ? launch_with<64, true> : launch_with<128, true>)(gpu, attention, workspace);
  return (small ? launch_with<64, false> : launch_with<128, false>)(gpu, attention, workspace);
}

}  // namespace wayra::cuda
