// Attention for generated tokens. A block takes one token, one cache head with up to eight of its query heads, so that
// it reads each key once for all of them, and a range of positions, which its warps take in turn 16 at a time. The
// first tiles are fetched before the wait: only the new token's key and value depend on the kernel before.
//
// The products are transposed, with keys or dimensions as an mma's 16 rows and query heads as its 8 columns.

#include <algorithm>

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/mailbox.cuh"

namespace wayra::cuda {
namespace {

constexpr int kKeys = 16;
constexpr int kQueries = 8;
constexpr int kMaxSplits = 32;
constexpr int kValuePart = 128;  // wider values are divided among blocks, each of which scores the keys

WAYRA_PORTABLE int value_parts_of(const AttentionArguments& attention) {
  return ceil_div(attention.value_size(), kValuePart);
}

struct Range {
  int cache_head, first_head, queries;
  int first_value;
  int position;  // of the new token
  int begin, end;
  int splits;  // that this sequence uses
  const int32_t* pages;
  int slot;
};

// Lane 4g + t holds queries 2t and 2t + 1. Element 4j + 2r + c of `output` is dimension 16j + 8r + g of the c-th.
template <int kSize, int kValueSize>
struct Softmax {
  float output[kValueSize / 4] = {};
  float peak[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  // this lane's part

  // Keys after `last`, and those `window` or more before it, are hidden. Leaves the weights as a B operand.
  WAYRA_DEVICE void weigh(const std::byte* keys, const std::byte* queries, float2 factors, int last, int window,
                          float soft_cap, uint32_t (&weights)[2]) {
    const int lane = lane_index();
    float scores[2][4] = {};
#pragma unroll
    for (int piece = 0; piece < kSize / 8; piece += 4) {
      uint32_t b[4];
      load_matrices(b, queries + swizzled(kQueries, lane % 8, piece + lane / 8));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        uint32_t a[4];
        load_matrices(a, keys + swizzled(kKeys, lane % 16, piece + 2 * i + lane / 16));
        mma(scores[i], a, b[2 * i], b[2 * i + 1]);
      }
    }
    float own[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool visible = is_visible(last - lane / 4 - i / 2 * 8, window);
      const float score = (scores[0][i] + scores[1][i]) * (i % 2 == 0 ? factors.x : factors.y);
      own[i] = !visible ? -INFINITY : soft_cap == 0 ? score : cap_score(score, soft_cap);
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float highest = fmaxf(peak[c], fmaxf(own[c], own[c + 2]));
#pragma unroll
      for (int mask = 4; mask < kWarp; mask *= 2) highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, mask));
      const float fade = fast_exp2(peak[c] - highest);
      peak[c] = highest;
      own[c] = fast_exp2(own[c] - highest), own[c + 2] = fast_exp2(own[c + 2] - highest);
      total[c] = total[c] * fade + (own[c] + own[c + 2]);
#pragma unroll
      for (int i = c; i < kValueSize / 4; i += 2) output[i] *= fade;
    }
    for (int r = 0; r < 2; ++r) weights[r] = transpose_matrix(pack_halves(own[2 * r], own[2 * r + 1]));
  }

  WAYRA_DEVICE void add_values(const std::byte* values, const uint32_t (&weights)[2]) {
    const int lane = lane_index();
#pragma unroll
    for (int piece = 0; piece < kValueSize / 8; piece += 2) {
      uint32_t a[4];
      load_matrices_transposed(a, values + swizzled(kKeys, lane / 16 * 8 + lane % 8, piece + lane / 8 % 2));
      mma(&output[2 * piece], a, weights[0], weights[1]);
    }
  }
};

// Two dimensions of a query's attention over some of the keys, then the softmax's peak and total.
WAYRA_DEVICE void merge(float4& into, float4 part) {
  const float peak = fmaxf(into.z, part.z);
  const float old = fast_exp2(into.z - peak);
  const float added = fast_exp2(part.z - peak);
  into = {into.x * old + part.x * added, into.y * old + part.y * added, peak, into.w * old + part.w * added};
}

// Tiles of keys and of values take turns in the kSlots slots of a warp's ring.
template <int kSize, bool kCommon, int kSlots>
struct DecodeAttention : KernelDefaults {
  // Few enough registers and little enough shared memory to run beside any Matvec.
  static constexpr int kMaxWarps = kCommon ? 8 : kSize <= 256 ? 6 : 4;
  static constexpr int kMaxThreads = kMaxWarps * kWarp;
  static constexpr int kBlocksPerMultiprocessor = 3;
  static constexpr Release kRelease = Release::by_kernel;
  static constexpr int kValueSize = std::min(kSize, kValuePart);
  static constexpr int kKeyBytes = kKeys * kSize * 2;

  union alignas(128) OfWarp {
    std::byte tiles[(kSlots - 1) * kKeyBytes + kKeys * kValueSize * 2];
    float parts[kQueries][kValueSize + 4];  // the weighted values, the peak, the total, and padding against conflicts
  };

  struct Shared {
    std::byte queries[kQueries * kSize * 2];
    uint16_t fresh[2][kSize];  // the new key and value
    float factors[kQueries];
    float2 turns[kSize / 2];
    OfWarp of_warps[kMaxWarps];
  };

  AttentionArguments attention;
  float4* mailboxes;  // [token][head][pair of dimensions], for each split
  bool appends;
  int long_keys;  // in a block; weights fetched before more would leave the L2 cache unused

  static WAYRA_DEVICE Shared& shared() { return at<Shared>(shared_memory()); }
  static WAYRA_DEVICE int warps() { return blockDim.x / kWarp; }
  static WAYRA_DEVICE int round_keys() { return warps() * kKeys; }
  static WAYRA_DEVICE int token() { return blockIdx.y; }
  static WAYRA_DEVICE int split() { return blockIdx.z; }

  static WAYRA_DEVICE int page_of(const Range& range, int key) {
    return key < range.end ? range.pages[key / kPageTokens] : 0;
  }

  template <int kSide>
  WAYRA_DEVICE void fetch(const Range& range, int key, int page, std::byte* tile) const {
    if (key >= range.end) return commit_pieces();
    const CacheRows rows{cache_row(attention, kSide, page, range.cache_head, key % kPageTokens),
                         range.position - key + (appends ? 0 : 1), kSide == 0 ? 0 : range.first_value / 8};
    fetch_tile<kCommon, kSide == 0 ? kSize : kValueSize, kKeys, kWarp, CachePolicy::read_once>(
        tile, attention.caches[kSide], rows, lane_index());
  }

  WAYRA_DEVICE bool is_busy(const Range& range, Overlap::Moment /*moment*/ = {}) const {
    return range.end - range.begin > long_keys;
  }

  WAYRA_DEVICE Range find_range() const {
    const auto has_begun = [&](int own) { return attention.sequences.row_starts[own] <= token(); };
    const int sequence = appends ? token() : last_that_holds(attention.sequence_count, has_begun);
    const int value_parts = kSize == kValueSize ? 1 : value_parts_of(attention);
    const int first_query = blockIdx.x / attention.cache_heads / value_parts * kQueries;
    Range range{.cache_head = static_cast<int>(blockIdx.x % attention.cache_heads),
                .queries = min(kQueries, attention.group - first_query),
                .first_value = static_cast<int>(blockIdx.x / attention.cache_heads % value_parts * kValueSize),
                .position = attention.sequences.positions[token()],
                .pages = attention.sequences.pages + attention.sequences.page_starts[sequence],
                .slot = appends ? attention.slots[token()] : 0};
    range.first_head = range.cache_head * attention.group + first_query;
    const int length = range.position + 1;
    const int first = attention.op.window == 0 ? 0 : max(0, length - attention.op.window) / kKeys * kKeys;
    const int span = max(round_keys(), round_up(ceil_div<int>(length - first, gridDim.z), kKeys));
    range.splits = ceil_div(length - first, span);
    range.begin = first + split() * span;
    range.end = min(length, range.begin + span);
    return range;
  }

  WAYRA_DEVICE Range prepare(const Overlap& overlap) const {
    const Range range = find_range();
    if (overlap.release == Overlap::Release::at_start && !is_busy(range)) release_next_kernel();
    if (split() >= range.splits) return range;
    const int warp = warp_index();
    const int key = range.begin + warp * kKeys;
    const int page = page_of(range, key);
    const int next_page = page_of(range, key + round_keys());
    std::byte* tiles = shared().of_warps[warp].tiles;
    fetch<0>(range, key, page, tiles), fetch<1>(range, key, page, tiles + kKeyBytes);
    if constexpr (kSlots == 3) fetch<0>(range, key + round_keys(), next_page, tiles + 2 * kKeyBytes);
    fill_turns(attention, range.position, shared().turns);
    for (int i = threadIdx.x * 16; i < offsetof(Shared, turns); i += blockDim.x * 16)
      at<uint4>(shared_memory() + i) = {};
    for (const float* weight : {attention.q.norm.weight, attention.k.norm.weight}) {
      if (weight != nullptr && threadIdx.x * kWarp < attention.key_size()) prefetch_line(weight + threadIdx.x * kWarp);
    }
    __syncthreads();
    return range;
  }

  // The block whose range ends with the token also makes its key and value.
  WAYRA_DEVICE void receive(const Range& range, const Relay& relay) const {
    if (split() >= range.splits) return;
    for (int index = warp_index(); index < range.queries + (appends && range.end > range.position ? 2 : 0);
         index += warps()) {
      const int side = index - range.queries;
      Head<kSize> head(attention, side, token(), side < 0 ? range.first_head + index : range.cache_head, shared().turns,
                       relay);
      if (side < 0) {
        const float factor = head.fit_query(attention.op.scale);
        if (lane_index() == 0) shared().factors[index] = factor;
        head.for_each([&](int place, uint16_t bits) {
          at<uint16_t>(shared().queries + swizzled(kQueries, index, place >> 3) + (place & 7) * 2) = bits;
        });
      } else {
        auto* row = reinterpret_cast<uint16_t*>(
            cache_row(attention, side, range.slot / kPageTokens, range.cache_head, range.slot % kPageTokens));
        head.for_each([&](int place, uint16_t bits) {
          shared().fresh[side][place] = bits;
          if (blockIdx.x < attention.cache_heads) row[place] = bits;
        });
      }
    }
    __syncthreads();
  }

  WAYRA_DEVICE void await_tile(const Range& range, int key, int side, std::byte* tile) const {
    await_pieces<kSlots - 1>();
    __syncwarp();
    if (appends && range.position - key < kKeys) {
      for (int piece = lane_index(); piece < (side == 0 ? kSize : kValueSize) / 8; piece += kWarp) {
        at<uint4>(tile + swizzled(kKeys, range.position - key, piece)) =
            reinterpret_cast<uint4*>(shared().fresh[side] + side * range.first_value)[piece];
      }
      __syncwarp();
    }
  }

  WAYRA_DEVICE void attend(const Range& range, int warp) const {
    const int lane = lane_index();
    const float2 factors = reinterpret_cast<const float2*>(shared().factors)[lane % 4];
    Softmax<kSize, kValueSize> softmax;
    int next_page = page_of(range, range.begin + warp * kKeys + round_keys());
    RingCursor cursor;
    const auto take_tile = [&] {
      std::byte* tile = shared().of_warps[warp].tiles + cursor.slot * kKeyBytes;
      cursor.advance(kSlots);
      return tile;
    };
    for (int key = range.begin + warp * kKeys; key < range.end; key += round_keys()) {
      const int next = key + round_keys();
      if (warp == 0 && next >= range.end) release_next_kernel();
      const int later_page = page_of(range, next + round_keys());
      std::byte* keys = take_tile();
      std::byte* values = take_tile();
      uint32_t weights[2];
      await_tile(range, key, 0, keys);
      softmax.weigh(keys, shared().queries, factors, range.position - key, attention.op.window,
                    kCommon ? 0 : attention.op.soft_cap, weights);
      __syncwarp();
      fetch<kSlots == 3 ? 1 : 0>(range, next, next_page, keys);
      await_tile(range, key, 1, values);
      softmax.add_values(values, weights);
      __syncwarp();
      if constexpr (kSlots == 3) {
        fetch<0>(range, next + round_keys(), later_page, values);
      } else {
        fetch<1>(range, next, next_page, values);
      }
      next_page = later_page;
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float total = softmax.total[c];
#pragma unroll
      for (int mask = 4; mask < kWarp; mask *= 2) total += __shfl_xor_sync(kAllLanes, total, mask);
      float* part = shared().of_warps[warp].parts[lane % 4 * 2 + c];
#pragma unroll
      for (int i = 0; i < kValueSize / 8; ++i) {
        part[8 * i + lane / 4] = softmax.output[2 * i + c];
      }
      if (lane < 4) *reinterpret_cast<float2*>(part + kValueSize) = {softmax.peak[c], total};
    }
  }

  static WAYRA_DEVICE float4 merge_warps(int query, int pair) {
    float2 values[kMaxWarps];
    float2 states[kMaxWarps];
    float4 merged{.z = -INFINITY};
#pragma unroll
    for (int i = 0; i < kMaxWarps; ++i) {
      const auto* part = reinterpret_cast<const float2*>(shared().of_warps[i].parts[query]);
      values[i] = i < warps() ? part[pair] : float2{};
      states[i] = i < warps() ? part[kValueSize / 2] : float2{-INFINITY, 0};
      merged.z = fmaxf(merged.z, states[i].x);
    }
#pragma unroll
    for (int i = 0; i < kMaxWarps; ++i) {
      const float weight = fast_exp2(states[i].x - merged.z);
      merged.x += values[i].x * weight, merged.y += values[i].y * weight, merged.w += states[i].y * weight;
    }
    return merged;
  }

  WAYRA_DEVICE void finish_pair(const Range& range, int query, int pair, const Relay& relay) const {
    const int columns = attention.heads * attention.value_size();
    const int column = (range.first_head + query) * attention.value_size() + range.first_value + 2 * pair;
    const int stride = attention.tokens * columns / 2;
    float4* mailbox = mailboxes + (token() * columns + column) / 2;
    float4 merged = merge_warps(query, pair);
    if (split() + 1 < range.splits) return post(mailbox + split() * stride, merged);

    collect<8>(mailbox, split(), stride, [&](float4 part) { merge(merged, part); });
    if (attention.sinks != nullptr) merge(merged, {0, 0, attention.sinks[range.first_head + query] * kLog2E, 1});
    const float2 result{__fdividef(merged.x, merged.w), __fdividef(merged.y, merged.w)};

    if (attention.packed_output.data != nullptr) {
      at<uint32_t>(packed_pair(attention.packed_output, token(), column)) = pack_halves(result.x, result.y);
    } else {
      float* place = attention.output + token() * columns + column;
      if (relay.sends) send(place + relay.output_shifts[0], result);
      *reinterpret_cast<float2*>(place) = result;
    }
  }

  WAYRA_DEVICE void run(const Range& range, const Relay& relay) const {
    if (!is_busy(range)) release_next_kernel();
    if (split() >= range.splits) return;
    attend(range, warp_index());
    __syncthreads();
    constexpr int kPairs = kValueSize / 2;
    for (int index = threadIdx.x; index < range.queries * kPairs; index += blockDim.x) {
      if (range.first_value + index % kPairs * 2 < attention.value_size())
        finish_pair(range, index / kPairs, index % kPairs, relay);
    }
  }
};

int blocks_for_token(const AttentionArguments& attention) {
  return attention.cache_heads * value_parts_of(attention) * ceil_div(attention.group, kQueries);
}

int splits_for(const Gpu& gpu, const AttentionArguments& attention) {
  const int blocks = blocks_for_token(attention) * (gpu.deterministic ? 1 : attention.tokens);
  return attention.may_split ? std::clamp(gpu.multiprocessors / blocks, 1, kMaxSplits) : 1;
}

template <int kSize, bool kCommon, int kSlots = 2>
Launch launch_with(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes) {
  using Kernel = DecodeAttention<kSize, kCommon, kSlots>;
  const bool appends = attention.appends() && attention.tokens == attention.sequence_count;
  const dim3 grid(blocks_for_token(attention), attention.tokens, splits_for(gpu, attention));
  constexpr int64_t kLongBytes = 48 << 20;
  const int64_t key_bytes =
      int64_t{grid.x} * grid.y * grid.z * (attention.caches[0].row_bytes + attention.caches[1].row_bytes);
  const Kernel kernel{{},
                      attention,
                      reinterpret_cast<float4*>(mailboxes),
                      appends,
                      static_cast<int>(kLongBytes / std::max<int64_t>(key_bytes, 1))};
  constexpr int kFirstBytes = offsetof(typename Kernel::Shared, of_warps);
  constexpr int kWarpBytes = sizeof(typename Kernel::OfWarp);
  const int warps = std::min(Kernel::kMaxWarps, (gpu.block_shared_bytes - kFirstBytes) / kWarpBytes);
  return make_launch(gpu, kernel, grid, warps * kWarp, kFirstBytes + warps * kWarpBytes);
}

void declare_traffic(Traffic& traffic, const AttentionArguments& attention) {
  const auto add_input = [&](const AttentionArguments::Source& source, int heads, int size) {
    traffic.inputs.emplace_back(source.values,
                                (attention.tokens - 1) * source.token_stride + (heads - 1) * source.head_stride + size);
  };
  traffic.role = Traffic::Role::attention;
  add_input(attention.q, attention.heads, attention.key_size());
  if (attention.appends()) {
    add_input(attention.k, attention.cache_heads, attention.key_size());
    add_input(attention.v, attention.cache_heads, attention.value_size());
  }
  if (attention.packed_output.data != nullptr) return;
  traffic.outputs.emplace_back(attention.output,
                               size_t{1} * attention.tokens * attention.heads * attention.value_size());
}

}  // namespace

size_t decode_mailbox_bytes(const Gpu& gpu, const AttentionArguments& attention) {
  const int pairs = attention.heads * attention.value_size() / 2;
  return sizeof(float4) * (splits_for(gpu, attention) - 1) * attention.tokens * pairs;
}

Launch decode_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes) {
  const int size = attention.padded_size();
  // A block that has a multiprocessor to itself, and a long way to go, needs a third tile in flight.
  const auto widest = splits_for(gpu, attention) > 1 ? launch_with<128, true, 3> : launch_with<128, true>;
  const auto common = size == 64 ? launch_with<64, true, 3> : widest;
  const auto other = size == 128   ? launch_with<128, false>
                     : size == 256 ? launch_with<256, false>
                                   : launch_with<kMaxKeySize, false>;
  Launch launch = (attention.is_common() ? common : other)(gpu, attention, mailboxes);
  declare_traffic(launch.traffic, attention);
  return launch;
}

}  // namespace wayra::cuda
