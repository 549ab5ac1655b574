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
WAYRA_DEVICE float4 no_keys() { return {0, 0, -INFINITY, 0}; }

template <int kCount>
WAYRA_DEVICE void merge(float4& into, const float4 (&parts)[kCount]) {
  float peak = into.z;
  for (const float4 part : parts) peak = fmaxf(peak, part.z);
  const float old = fast_exp2(into.z - peak);
  into = {into.x * old, into.y * old, peak, into.w * old};
  for (const float4 part : parts) {
    const float weight = fast_exp2(part.z - peak);
    into.x += part.x * weight, into.y += part.y * weight, into.w += part.w * weight;
  }
}

// Tiles of keys and of values take turns in the kSlots slots of a warp's ring.
template <int kSize, bool kCommon, int kSlots, class OwnHead>
struct DecodeAttention : KernelDefaults {
  // Few enough registers and little enough shared memory to run beside any Matvec.
  static constexpr int kMaxWarps = kCommon ? 8 : kSize <= 256 ? 6 : 4;
  static constexpr int kMaxThreads = kMaxWarps * kWarp;
  static constexpr int kBlocksPerMultiprocessor = 3;
  static constexpr Release kRelease = Release::by_kernel;

  static constexpr int kValueSize = std::min(kSize, kValuePart);
  static constexpr int kKeyBytes = kKeys * kSize * 2;
  static constexpr bool kEncodes = !kCommon && !std::is_same_v<OwnHead, LatentHead>;

  union alignas(128) OfWarp {
    std::byte tiles[(kSlots - 1) * kKeyBytes + kKeys * kValueSize * 2];
    float parts[kQueries][kValueSize + 4];  // the weighted values, the peak, the total, and padding against conflicts
  };

  struct Shared {
    std::byte queries[kQueries * kSize * 2];
    uint16_t fresh[2][kSize];  // the new key and value
    float factors[kQueries];
    float2 turns[kSize / 2];
    // For a cache that is not F16: the new key and value as they come, and as its rows.
    alignas(16) float unrounded[2][kEncodes ? kSize : 4];
    alignas(16) std::byte rows[2][kEncodes ? 2 * kSize : 16];
    OfWarp of_warps[kMaxWarps];
  };

  AttentionArguments attention;
  float4* mailboxes;  // for each pair of dimensions of the output, from each split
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
  using Raw = RawTile<kSide == 0 ? kSize : kValueSize>;

  template <int kSide>
  WAYRA_DEVICE bool is_raw() const {
    return kEncodes && Raw<kSide>::suits(attention.caches[kSide]);
  }

  WAYRA_DEVICE bool is_encoded(int side) const { return kEncodes && attention.caches[side].type != Type::F16; }

  template <int kSide>
  WAYRA_DEVICE void fetch(const Range& range, int key, int page, std::byte* tile) const {
    if (key >= range.end) return commit_pieces();
    const CacheRows rows{cache_row(attention, kSide, page, range.cache_head, key % kPageTokens),
                         range.position - key + (appends ? 0 : 1), kSide == 0 ? 0 : range.first_value / 8};
    if (is_raw<kSide>()) return Raw<kSide>::fetch(tile, attention.caches[kSide], rows);
    fetch_tile<kCommon, kSide == 0 ? kSize : kValueSize, kKeys, kWarp, CachePolicy::read_once>(
        tile, attention.caches[kSide], rows, lane_index());
  }

  WAYRA_DEVICE bool is_busy(const Range& range, Overlap::Moment moment = {}) const {
    // Before a matrix-vector kernel, what is fetched at the end makes up for what a long range has declined.
    const bool makes_up = moment == Overlap::at_end && attention.packed_output.data == nullptr;
    return (range.end - range.begin > long_keys) != makes_up;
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

  // A block's heads are its queries and then, if its range ends with the token, the new key and value.
  WAYRA_DEVICE int heads_of(const Range& range) const {
    return range.queries + (appends && range.end > range.position ? attention.appended_sides() : 0);
  }

  WAYRA_DEVICE OwnHead find_head(const Range& range, int index, const Relay& relay) const {
    const int side = index < heads_of(range) ? index - range.queries : -1;
    return {attention, side, token(), side < 0 ? range.first_head + min(index, range.queries - 1) : range.cache_head,
            relay};
  }

  struct Prepared : Range {
    OwnHead head;  // this warp's first
  };

  WAYRA_DEVICE Prepared prepare(const Overlap& overlap) const {
    const Range range = start(overlap);
    return {range, find_head(range, warp_index(), overlap.relay)};
  }

  WAYRA_DEVICE Range start(const Overlap& overlap) const {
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
    for (const float* weight : {attention.q.norm.weight, attention.k.norm.weight, attention.latent_k.norm.weight}) {
      if (weight != nullptr && threadIdx.x * kWarp < attention.key_size()) prefetch_line(weight + threadIdx.x * kWarp);
    }
    __syncthreads();
    return range;
  }

  // As later tokens will read it.
  WAYRA_DEVICE void keep(const OwnHead& head, int side) const {
    if (!is_encoded(side)) return head.store([&](int place) { return &shared().fresh[side][place]; });
    if constexpr (kEncodes) {
      const AttentionArguments::Cache& cache = attention.caches[side];
      head.encode(cache, shared().unrounded[side], shared().rows[side]);
      with_reader(cache.type, [&](auto read) {
        for (int piece = lane_index(); piece < cache.size / 8; piece += kWarp) {
          reinterpret_cast<uint4*>(shared().fresh[side])[piece] = read(shared().rows[side], piece);
        }
      });
    }
  }

  WAYRA_DEVICE void receive(const Prepared& range, const Relay& relay) const {
    if (split() >= range.splits) return;
    OwnHead head = range.head;
#pragma unroll 1
    for (int index = warp_index(); index < heads_of(range);) {
      head.load(shared().turns);
      if (const int side = index - range.queries; side < 0) {
        const float factor = head.fit_query(attention.op.scale);
        if (lane_index() == 0) shared().factors[index] = factor;
        head.store([&](int place) {
          return &at<uint16_t>(shared().queries + swizzled(kQueries, index, place >> 3) + (place & 7) * 2);
        });
      } else {
        keep(head, side);
      }
      index += warps();
      if (index < heads_of(range)) head = find_head(range, index, relay);
    }
    __syncthreads();
  }

  template <class Unit>
  static WAYRA_DEVICE void copy_row(void* to, const void* from, int bytes) {
    for (int i = lane_index(); i < bytes / sizeof(Unit); i += kWarp)
      static_cast<Unit*>(to)[i] = static_cast<const Unit*>(from)[i];
  }

  WAYRA_DEVICE void append(const Range& range) const {
    if (blockIdx.x >= attention.cache_heads || warp_index() + 1 < warps()) return;
#pragma unroll 1
    for (int side = 0; side < heads_of(range) - range.queries; ++side) {
      std::byte* row = cache_row(attention, side, range.slot / kPageTokens, range.cache_head, range.slot % kPageTokens);
      if (is_encoded(side)) {
        copy_row<uint16_t>(row, shared().rows[side], attention.caches[side].used_bytes);
      } else {
        copy_row<uint4>(row, shared().fresh[side], attention.caches[side].used_bytes);
      }
    }
  }

  template <int kSide>
  WAYRA_DEVICE void await_tile(const Range& range, int key, std::byte* tile) const {
    await_pieces<kSlots - 1>();
    __syncwarp();
    if (is_raw<kSide>()) Raw<kSide>::expand(tile, attention.caches[kSide].type);
    if (appends && range.position - key < kKeys) {
      const int own_side = std::is_same_v<OwnHead, LatentHead> ? 0 : kSide;
      for (int piece = lane_index(); piece < (kSide == 0 ? kSize : kValueSize) / 8; piece += kWarp) {
        at<uint4>(tile + swizzled(kKeys, range.position - key, piece)) =
            reinterpret_cast<uint4*>(shared().fresh[own_side] + kSide * range.first_value)[piece];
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
      await_tile<0>(range, key, keys);
      softmax.weigh(keys, shared().queries, factors, range.position - key, attention.op.window,
                    kCommon ? 0 : attention.op.soft_cap, weights);
      __syncwarp();
      fetch<kSlots == 3 ? 1 : 0>(range, next, next_page, keys);
      await_tile<1>(range, key, values);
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
    float4 parts[kMaxWarps];
#pragma unroll
    for (int i = 0; i < kMaxWarps; ++i) {
      const auto* own = reinterpret_cast<const float2*>(shared().of_warps[i].parts[query]);
      parts[i] =
          i < warps() ? float4{own[pair].x, own[pair].y, own[kValueSize / 2].x, own[kValueSize / 2].y} : no_keys();
    }
    float4 merged = no_keys();
    merge(merged, parts);
    return merged;
  }

  WAYRA_DEVICE void finish_pair(const Range& range, int query, int pair, const Relay& relay) const {
    const int columns = attention.heads * attention.value_size();
    const int column = (range.first_head + query) * attention.value_size() + range.first_value + 2 * pair;
    float4* mailbox = mailboxes + first_letter((token() * columns + column) / 2, gridDim.z - 1);
    float4 merged = merge_warps(query, pair);
    if (split() + 1 < range.splits) return post(mailbox + split() * kLetterStride, merged);

    const auto read = [&](const auto& parts) { merge(merged, parts); };
    if (split() <= 3) {
      collect<3>(mailbox, split(), no_keys(), read);
    } else {
      collect<8>(mailbox, split(), no_keys(), read);
    }
    if (attention.sinks != nullptr) merge<1>(merged, {{0, 0, attention.sinks[range.first_head + query] * kLog2E, 1}});
    const float2 result{__fdividef(merged.x, merged.w), __fdividef(merged.y, merged.w)};

    if (attention.packed_output.data != nullptr) {
      at<uint32_t>(packed_pair(attention.packed_output, token(), column)) = pack_halves(result.x, result.y);
    } else {
      deliver(attention.output + token() * columns + column, Floats<2>{result.x, result.y}, relay);
    }
  }

  WAYRA_DEVICE void run(const Range& range, const Relay& relay) const {
    if (!is_busy(range)) release_next_kernel();
    if (split() >= range.splits) return;
    attend(range, warp_index());
    __syncthreads();
    constexpr int kPairs = kValueSize / 2;
#pragma unroll 1

    for (int index = threadIdx.x; index < range.queries * kPairs; index += blockDim.x) {
      if (range.first_value + index % kPairs * 2 < attention.value_size())
        finish_pair(range, index / kPairs, index % kPairs, relay);
    }
    append(range);
  }
};

int blocks_for_token(const AttentionArguments& attention) {
  return attention.cache_heads * value_parts_of(attention) * ceil_div(attention.group, kQueries);
}

int splits_for(const Gpu& gpu, const AttentionArguments& attention) {
  const int blocks = blocks_for_token(attention) * (gpu.deterministic ? 1 : attention.tokens);
  // Expanding a cache takes more warps than one block has.
  const int wanted = gpu.multiprocessors * (attention.encodes() ? 2 : 1);
  return attention.may_split ? std::clamp(wanted / blocks, 1, kMaxSplits) : 1;
}

template <int kSize, bool kCommon, int kSlots = 2, class OwnHead = Head<kSize>>
Launch launch_with(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes) {
  using Kernel = DecodeAttention<kSize, kCommon, kSlots, OwnHead>;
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
  // In the order in which Head looks for their shifts.
  const int turned_size = attention.key_size() - (attention.is_latent() ? attention.value_size() : 0);
  add_input(attention.q, attention.heads, turned_size);
  if (attention.appends()) {
    add_input(attention.k, attention.cache_heads, turned_size);
    add_input(attention.is_latent() ? attention.latent_k : attention.v, attention.cache_heads, attention.value_size());
  }
  if (attention.is_latent()) add_input(attention.latent_q, attention.heads, attention.value_size());
  if (attention.packed_output.data != nullptr) return;
  traffic.outputs.emplace_back(attention.output,
                               size_t{1} * attention.tokens * attention.heads * attention.value_size());
}

}  // namespace

size_t decode_mailbox_bytes(const Gpu& gpu, const AttentionArguments& attention) {
  const int pairs = attention.heads * attention.value_size() / 2;
  return mailbox_bytes(size_t{1} * attention.tokens * pairs, splits_for(gpu, attention) - 1);
}

Launch decode_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes) {
  const int size = attention.padded_size();
  // A block that has a multiprocessor to itself, and a long way to go, needs a third tile in flight.
  const auto widest = splits_for(gpu, attention) > 1 ? launch_with<128, true, 3> : launch_with<128, true>;
  const auto common = size == 64 ? launch_with<64, true, 3> : widest;
  const auto other = attention.is_latent() ? launch_with<kMaxKeySize, false, 2, LatentHead>
                     : size == 128         ? launch_with<128, false>
                     : size == 256         ? launch_with<256, false>
                                           : launch_with<kMaxKeySize, false>;
  Launch launch = (attention.is_common() ? common : other)(gpu, attention, mailboxes);
  declare_traffic(launch.traffic, attention);
  return launch;
}

}  // namespace wayra::cuda
