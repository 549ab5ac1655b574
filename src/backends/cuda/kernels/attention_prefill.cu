// Attention for many tokens of a sequence. A block takes up to 128 queries that share a cache head, which are the heads
// of a few adjacent tokens, and walks the sequence a page at a time. Keys arrive while values are used, and values
// while keys are.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/flash.cuh"
#include "backends/cuda/kernels/wgmma.cuh"

namespace wayra::cuda {
namespace {

// Queries as f16, each with the factor of its scores.
struct Queries {
  uint16_t* values;
  float* factors;

  Queries(const AttentionArguments& attention, std::byte* workspace)
      : values(reinterpret_cast<uint16_t*>(workspace)),
        factors(reinterpret_cast<float*>(values + static_cast<size_t>(attention.tokens) * attention.heads *
                                                      attention.key_size())) {}
};

// A block takes a token.
template <int kSize, class OwnHead>
struct PrepareHeads : KernelDefaults {
  static constexpr int kMaxThreads = 512;
#if __CUDA_ARCH__ >= 800  // older GPUs hold too few threads
  static constexpr int kBlocksPerMultiprocessor = kSize <= kMaxCommonHeadSize ? 4 : 1;
#endif

  static constexpr bool kEncodes = kSize > kMaxCommonHeadSize && !std::is_same_v<OwnHead, LatentHead>;

  AttentionArguments attention;
  Queries queries;

  WAYRA_DEVICE void run() const {
    __shared__ float2 turns[kSize / 2];
    const int token = blockIdx.x;
    const int slot = attention.appends() ? attention.slots[token] : 0;
    const int heads = attention.heads + attention.appended_sides() * attention.cache_heads;
    fill_turns(attention, attention.sequences.positions[token], turns);
    __syncthreads();
    for (int index = warp_index(); index < heads; index += kMaxThreads / kWarp) {
      const int past_queries = index - attention.heads;
      const int side = past_queries < 0 ? -1 : past_queries >= attention.cache_heads;
      const int own = side < 0 ? index : past_queries - side * attention.cache_heads;
      OwnHead head(attention, side, token, own);
      head.load(turns);
      uint16_t* row = nullptr;
      if (side < 0) {
        const int64_t query = static_cast<int64_t>(token) * attention.heads + own;
        const float factor = head.fit_query(attention.op.scale);
        if (lane_index() == 0) queries.factors[query] = factor;
        row = queries.values + query * attention.key_size();
      } else {
        row = reinterpret_cast<uint16_t*>(cache_row(attention, side, slot / kPageTokens, own, slot % kPageTokens));
      }
      if constexpr (kEncodes) {
        __shared__ alignas(16) float scratch[kMaxThreads / kWarp][kSize];
        if (side >= 0 && attention.caches[side].type != Type::F16) {
          head.encode(attention.caches[side], scratch[warp_index()], reinterpret_cast<std::byte*>(row));
          continue;
        }
      }
      head.store([&](int place) { return row + place; });
    }
  }
};

template <int kSize, class OwnHead = Head<kSize>>
Launch prepare_with(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  return make_launch(gpu, PrepareHeads<kSize, OwnHead>{{}, attention, Queries(attention, workspace)}, attention.tokens);
}

// A block's queries. Query i of a sequence is head i % group of its token i / group.
struct QueryTile {
  int sequence = -1;
  int first_token, first_position;  // of the sequence
  int first, count;
  int least_horizon;  // the position that every query sees up to, beyond its own
};

// Of the widest heads, a block has room for fewer queries, and for a part of the values.
constexpr int queries_for(int size) { return size <= 256 ? 128 : 64; }
constexpr int value_part_for(int size) { return std::min(size, 256); }
constexpr int shared_bytes_for(int size) {
  return 2 * (kPageTokens * (size + value_part_for(size)) + queries_for(size) * size);
}

template <int kSize, bool kCommon, bool kWgmma>
struct PrefillAttention : KernelDefaults {
  static constexpr int kQueries = queries_for(kSize);
  static constexpr int kValueSize = value_part_for(kSize);
  static constexpr int kValueParts = std::min(kSize, kMaxValueSize) / kValueSize;
  static constexpr int kMaxThreads = 2 * kQueries;
  static constexpr int kBlocksPerMultiprocessor = kWgmma && kCommon ? 2 : 1;
  static constexpr Release kRelease = Release::after_wait;

  using State = Flash<kSize, kValueSize, kPageTokens>;

  AttentionArguments attention;
  Queries queries;

  static WAYRA_DEVICE std::byte* key_tile() { return shared_memory(); }
  static WAYRA_DEVICE std::byte* value_tile() { return key_tile() + kPageTokens * kSize * 2; }
  static WAYRA_DEVICE std::byte* query_tile() { return value_tile() + kPageTokens * kValueSize * 2; }
  static WAYRA_DEVICE int cache_head() { return blockIdx.x / kValueParts; }
  static WAYRA_DEVICE int first_value() { return blockIdx.x % kValueParts * kValueSize; }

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
    const uint16_t* values = queries.values + query_index(tile, query_at(tile, row)) * attention.key_size();
#pragma unroll
    for (int i = 0; i < kSize / 8; i += 2) {
      const int piece = i + threadIdx.x % 2;
      const bool present = piece * 8 < attention.key_size();
      copy_piece(shared_address(query_tile()) + swizzled(kQueries, row, piece), values + (present ? piece * 8 : 0),
                 present);
    }
  }

  WAYRA_DEVICE void fetch_keys(int page, int rows) const {
    fetch_tile<kCommon, kSize, kPageTokens, kMaxThreads>(
        key_tile(), attention.caches[0], {cache_row(attention, 0, page, cache_head(), 0), rows}, threadIdx.x);
  }

  WAYRA_DEVICE void fetch_values(int page, int rows) const {
    fetch_tile<kCommon, kValueSize, kPageTokens, kMaxThreads>(
        value_tile(), attention.caches[1], {cache_row(attention, 1, page, cache_head(), 0), rows, first_value() / 8},
        threadIdx.x);
  }

  static WAYRA_DEVICE void await_tile() {
    await_pieces<0>();
    if constexpr (kWgmma) fence_async_proxy();
    __syncthreads();
  }

  // With kCommon, `meanwhile` runs while the tensor cores do. Otherwise it has loops, which would stop them.
  template <class Meanwhile>
  static WAYRA_DEVICE void score(int warp, typename State::Scores& scores, Meanwhile meanwhile) {
    if constexpr (!kWgmma || !kCommon) meanwhile();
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
      if constexpr (kCommon) meanwhile();
      wgmma_wait<0>();
      pin(scores);
    } else {
      State::score(query_tile(), kQueries, warp * 16, key_tile(), scores);
    }
  }

  template <class Meanwhile>
  static WAYRA_DEVICE void add_values(State& state, typename State::Weights& weights, Meanwhile meanwhile) {
    if constexpr (!kWgmma || !kCommon) meanwhile();
    if constexpr (kWgmma) {
      const uint64_t b = panel_descriptor(value_tile());
      pin(state.output);
      for (auto& step : weights) pin(step);
      wgmma_begin();
#pragma unroll
      for (int i = 0; i < kPageTokens / 16 * (kValueSize / 64); ++i) {
        const int step = i / (kValueSize / 64);
        const int panel = i % (kValueSize / 64);
        wgmma<64, true>(state.output + 32 * panel, weights[step], b + swizzled(kPageTokens, 16 * step, 8 * panel) / 16);
      }
      wgmma_commit();
      if constexpr (kCommon) meanwhile();
      wgmma_wait<0>();
      pin(state.output);
    } else {
      state.add_values(weights, value_tile());
    }
  }

  WAYRA_DEVICE void write(const QueryTile& tile, const State& state, int first_row) const {
    const int t = lane_index() % 4;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float total = lanes_sum<4>(state.total[r]);
      if (first_row + 8 * r >= tile.count) continue;
      const int2 query = query_at(tile, first_row + 8 * r);
      if (attention.sinks != nullptr) total += fast_exp2(attention.sinks[query.y] * kLog2E - state.peak[r]);
      const float inverse = 1 / total;
      const auto pair = [&](int j) {
        return float2{state.output[4 * j + 2 * r] * inverse, state.output[4 * j + 2 * r + 1] * inverse};
      };
      if (!kCommon || attention.packed_output.data == nullptr) {
        float* row = attention.output + query_index(tile, query) * attention.value_size() + first_value();
#pragma unroll
        for (int j = 0; j < kValueSize / 8; ++j) {
          if (first_value() + 8 * j < attention.value_size()) reinterpret_cast<float2*>(row)[4 * j + t] = pair(j);
        }
      } else if constexpr (kCommon) {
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
    fetch_keys(page, length - key);
    State state;
    for (; key < length; key += kPageTokens) {
      const int next_rows = length - key - kPageTokens;
      const int next_page = next_rows > 0 ? pages[key / kPageTokens + 1] : page;
      typename State::Scores scores;
      typename State::Weights weights;
      await_tile();
      score(warp, scores, [&] { fetch_values(page, length - key); });
      const bool capped = !kCommon && attention.op.soft_cap != 0;
      if (capped) {
#pragma unroll
        for (int i = 0; i < kPageTokens / 2; ++i)
          scores[i] = cap_score(scores[i] * factors[i / 2 % 2], attention.op.soft_cap);
      }
      if (key + kPageTokens - 1 > lowest || (window != 0 && length - key > window)) {
        state.mask(scores, {positions[0] - key, positions[1] - key}, window);
      }
      state.weigh(scores, {capped ? 1 : factors[0], capped ? 1 : factors[1]}, weights);
      await_tile();
      page = next_page;
      add_values(state, weights, [&] { fetch_keys(page, next_rows); });
    }
    await_pieces<0>();
    write(find_tile(), state, first_row);
  }

  WAYRA_DEVICE void run() const {
    if constexpr (!kWgmma || kCompiledWithWgmma) attend();
  }
};

template <int kSize, bool kCommon, bool kWgmma>
Launch launch_with(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  using Kernel = PrefillAttention<kSize, kCommon, kWgmma>;
  const int tiles = ceil_div(attention.tokens * attention.group, Kernel::kQueries) + attention.sequence_count - 1;
  const int layers = ceil_div(tiles, kMaxGridRows);
  return make_launch(gpu, Kernel{{}, attention, Queries(attention, workspace)},
                     dim3(attention.cache_heads * Kernel::kValueParts, ceil_div(tiles, layers), layers),
                     Kernel::kMaxThreads, shared_bytes_for(kSize));
}

template <bool kWgmma>
Launch launch_for_size(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  const int size = attention.padded_size();
  const auto common = size == 64 ? launch_with<64, true, kWgmma> : launch_with<128, true, kWgmma>;
  const auto other = size == 128 ? launch_with<128, false, kWgmma> : launch_with<256, false, kWgmma>;
  return (attention.is_common() ? common : other)(gpu, attention, workspace);
}

}  // namespace

bool fits_prefill(const Gpu& gpu, const AttentionArguments& attention) {
  const int size = attention.padded_size();
  return shared_bytes_for(size) <= gpu.block_shared_bytes && (gpu.wgmma || size < kMaxKeySize);
}

size_t prefill_workspace_bytes(const AttentionArguments& attention) {
  return (sizeof(uint16_t) * attention.key_size() + sizeof(float)) * attention.tokens * attention.heads;
}

Launch prepare_heads(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  const int size = attention.padded_size();
  const auto launcher = attention.is_latent()                 ? prepare_with<kMaxKeySize, LatentHead>
                        : size <= 128 && !attention.encodes() ? prepare_with<128>
                        : size <= 256                         ? prepare_with<256>
                                                              : prepare_with<kMaxKeySize>;
  return launcher(gpu, attention, workspace);
}

Launch prefill_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* workspace) {
  if (attention.padded_size() == kMaxKeySize) return launch_with<kMaxKeySize, false, true>(gpu, attention, workspace);
  return (gpu.wgmma ? launch_for_size<true> : launch_for_size<false>)(gpu, attention, workspace);
}

}  // namespace wayra::cuda
