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

constexpr int kMaxWarps = 8;
constexpr int kKeys = 16;
constexpr int kQueries = 8;
constexpr int kMaxSplits = 32;

struct Range {
  int cache_head, first_head, queries;
  int position;  // of the new token
  int begin, end;
  int splits;  // that this sequence uses
  const int32_t* pages;
  int slot;
};

// Lane 4g + t holds queries 2t and 2t + 1. Element 4j + 2r + c of `output` is dimension 16j + 8r + g of the c-th.
template <int kSize>
struct Softmax {
  float output[kSize / 4] = {};
  float peak[2] = {-INFINITY, -INFINITY};
  float total[2] = {};  // this lane's part

  // Keys after `last`, and those `window` or more before it, are hidden. Leaves the weights as a B operand.
  WAYRA_DEVICE void weigh(const std::byte* keys, const std::byte* queries, float2 factors, int last, int window,
                          uint32_t (&weights)[2]) {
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
      own[i] = visible ? (scores[0][i] + scores[1][i]) * (i % 2 == 0 ? factors.x : factors.y) : -INFINITY;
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
      for (int i = c; i < kSize / 4; i += 2) output[i] *= fade;
    }
    for (int r = 0; r < 2; ++r) weights[r] = transpose_matrix(pack_halves(own[2 * r], own[2 * r + 1]));
  }

  WAYRA_DEVICE void add_values(const std::byte* values, const uint32_t (&weights)[2]) {
    const int lane = lane_index();
#pragma unroll
    for (int piece = 0; piece < kSize / 8; piece += 2) {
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

template <int kSize>
struct DecodeAttention : KernelDefaults {
  static constexpr int kBlocksPerMultiprocessor = 3;  // few enough registers to run beside any Matvec
  static constexpr Release kRelease = Release::after_wait;
  static constexpr int kTileBytes = kKeys * kSize * 2;

  union alignas(128) OfWarp {
    std::byte tiles[2][kTileBytes];
    float parts[kQueries][kSize + 4];  // the weighted values, the peak, the total, and padding against conflicts
  };

  struct Shared {
    std::byte queries[kQueries * kSize * 2];
    uint16_t fresh[2][kSize];  // the new key and value
    float factors[kQueries];
    Turns turns;
    OfWarp of_warps[kMaxWarps];
  };

  AttentionArguments attention;
  float4* mailboxes;  // [token][head][pair of dimensions], for each split
  bool appends;

  static WAYRA_DEVICE Shared& shared() { return at<Shared>(shared_memory()); }
  static WAYRA_DEVICE int warps() { return blockDim.x / kWarp; }
  static WAYRA_DEVICE int round_keys() { return warps() * kKeys; }
  static WAYRA_DEVICE int token() { return blockIdx.y; }
  static WAYRA_DEVICE int split() { return blockIdx.z; }

  static WAYRA_DEVICE int page_of(const Range& range, int key) {
    return key < range.end ? range.pages[key / kPageTokens] : 0;
  }

  WAYRA_DEVICE void fetch(const Range& range, int key, int page, int side, int warp) const {
    if (key >= range.end) return commit_pieces();
    fetch_tile<kSize, kKeys, kWarp, CachePolicy::read_once>(
        shared().of_warps[warp].tiles[side], cache_row(attention, side, page, range.cache_head, key % kPageTokens),
        range.position - key, attention.head_size, lane_index());
  }

  WAYRA_DEVICE Range find_range() const {
    int sequence = appends ? token() : 0;
    while (!appends && attention.sequences.row_starts[sequence + 1] <= token()) ++sequence;
    const int first_query = blockIdx.x / attention.cache_heads * kQueries;
    Range range{.cache_head = static_cast<int>(blockIdx.x % attention.cache_heads),
                .queries = min(kQueries, attention.group - first_query),
                .position = attention.sequences.positions[token()],
                .pages = attention.sequences.pages + attention.sequences.page_starts[sequence],
                .slot = attention.slots[token()]};
    range.first_head = range.cache_head * attention.group + first_query;
    const int length = range.position + 1;
    const int first = attention.op.window == 0 ? 0 : max(0, length - attention.op.window) / kKeys * kKeys;
    const int span = max(round_keys(), round_up(ceil_div<int>(length - first, gridDim.z), kKeys));
    range.splits = ceil_div(length - first, span);
    range.begin = first + split() * span;
    range.end = min(length, range.begin + span);
    return range;
  }

  WAYRA_DEVICE Range prepare() const {
    const Range range = find_range();
    if (split() >= range.splits) return range;
    const int warp = warp_index();
    const int key = range.begin + warp * kKeys;
    const int page = page_of(range, key);
    for (int side = 0; side < 2; ++side) fetch(range, key, page, side, warp);
    fill_turns(attention, range.position, shared().turns);
    for (int i = threadIdx.x * 16; i < offsetof(Shared, turns); i += blockDim.x * 16)
      at<uint4>(shared_memory() + i) = {};
    for (const float* weight : {attention.q.norm.weight, attention.k.norm.weight}) {
      if (weight != nullptr && threadIdx.x * kWarp < attention.head_size) prefetch_line(weight + threadIdx.x * kWarp);
    }
    __syncthreads();
    return range;
  }

  // The block whose range ends with the token also makes its key and value.
  WAYRA_DEVICE void prepare_heads(const Range& range, int warp) const {
    for (int index = warp; index < range.queries + (range.end > range.position ? 2 : 0); index += warps()) {
      const int side = index - range.queries;
      Head head(attention, side, token(), side < 0 ? range.first_head + index : range.cache_head, shared().turns);
      if (side < 0) {
        const float factor = head.fit_query(attention.op.scale);
        if (lane_index() == 0) shared().factors[index] = factor;
        head.for_each([&](int place, uint16_t bits) {
          at<uint16_t>(shared().queries + swizzled(kQueries, index, place >> 3) + (place & 7) * 2) = bits;
        });
      } else {
        uint16_t* row =
            cache_row(attention, side, range.slot / kPageTokens, range.cache_head, range.slot % kPageTokens);
        head.for_each([&](int place, uint16_t bits) {
          shared().fresh[side][place] = bits;
          if (appends && blockIdx.x < attention.cache_heads) row[place] = bits;
        });
      }
    }
  }

  static WAYRA_DEVICE const std::byte* await_tile(const Range& range, int key, int side, int warp) {
    std::byte* tile = shared().of_warps[warp].tiles[side];
    await_pieces<1>();
    __syncwarp();
    if (range.position - key < kKeys) {
      const int piece = lane_index();
      if (piece < kSize / 8) {
        at<uint4>(tile + swizzled(kKeys, range.position - key, piece)) =
            reinterpret_cast<uint4*>(shared().fresh[side])[piece];
      }
      __syncwarp();
    }
    return tile;
  }

  WAYRA_DEVICE void attend(const Range& range, int warp) const {
    const int lane = lane_index();
    const float2 factors = reinterpret_cast<const float2*>(shared().factors)[lane % 4];
    Softmax<kSize> softmax;
    for (int key = range.begin + warp * kKeys; key < range.end; key += round_keys()) {
      const int next_page = page_of(range, key + round_keys());
      uint32_t weights[2];
      softmax.weigh(await_tile(range, key, 0, warp), shared().queries, factors, range.position - key,
                    attention.op.window, weights);
      __syncwarp();
      fetch(range, key + round_keys(), next_page, 0, warp);
      softmax.add_values(await_tile(range, key, 1, warp), weights);
      __syncwarp();
      fetch(range, key + round_keys(), next_page, 1, warp);
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float total = softmax.total[c];
#pragma unroll
      for (int mask = 4; mask < kWarp; mask *= 2) total += __shfl_xor_sync(kAllLanes, total, mask);
      float* part = shared().of_warps[warp].parts[lane % 4 * 2 + c];
#pragma unroll
      for (int i = 0; i < kSize / 8; ++i) {
        part[8 * i + lane / 4] = softmax.output[2 * i + c];
      }
      if (lane < 4) *reinterpret_cast<float2*>(part + kSize) = {softmax.peak[c], total};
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
      states[i] = i < warps() ? part[kSize / 2] : float2{-INFINITY, 0};
      merged.z = fmaxf(merged.z, states[i].x);
    }
#pragma unroll
    for (int i = 0; i < kMaxWarps; ++i) {
      const float weight = fast_exp2(states[i].x - merged.z);
      merged.x += values[i].x * weight, merged.y += values[i].y * weight, merged.w += states[i].y * weight;
    }
    return merged;
  }

  WAYRA_DEVICE void finish_pair(const Range& range, int query, int pair) const {
    const int columns = attention.heads * attention.head_size;
    const int column = (range.first_head + query) * attention.head_size + 2 * pair;
    const int stride = attention.tokens * columns / 2;
    float4* mailbox = mailboxes + (token() * columns + column) / 2;
    float4 merged = merge_warps(query, pair);
    if (split() + 1 < range.splits) return post(mailbox + split() * stride, merged);

    collect<8>(mailbox, split(), stride, [&](float4 part) { merge(merged, part); });
    const float2 result{__fdividef(merged.x, merged.w), __fdividef(merged.y, merged.w)};

    if (attention.packed_output.data != nullptr) {
      at<uint32_t>(packed_pair(attention.packed_output, token(), column)) = pack_halves(result.x, result.y);
    } else {
      *reinterpret_cast<float2*>(attention.output + token() * columns + column) = result;
    }
  }

  WAYRA_DEVICE void run(const Range& range) const {
    if (split() >= range.splits) return;
    const int warp = warp_index();
    prepare_heads(range, warp);
    __syncthreads();
    attend(range, warp);
    __syncthreads();
    for (int index = threadIdx.x; index < range.queries * kSize / 2; index += blockDim.x) {
      if (index % (kSize / 2) * 2 < attention.head_size) finish_pair(range, index / (kSize / 2), index % (kSize / 2));
    }
  }
};

int blocks_for_token(const AttentionArguments& attention) {
  return attention.cache_heads * ceil_div(attention.group, kQueries);
}

int splits_for(const Gpu& gpu, const AttentionArguments& attention) {
  const int blocks = blocks_for_token(attention) * (gpu.deterministic ? 1 : attention.sequence_count);
  return std::clamp(gpu.multiprocessors / blocks, 1, kMaxSplits);
}

template <int kSize>
Launch launch_with(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes) {
  using Kernel = DecodeAttention<kSize>;
  const Kernel kernel{
      {}, attention, reinterpret_cast<float4*>(mailboxes), attention.tokens == attention.sequence_count};
  const int warps =
      static_cast<int>(sizeof(typename Kernel::Shared)) <= gpu.block_shared_bytes ? kMaxWarps : kMaxWarps / 2;
  return make_launch(gpu, kernel, dim3(blocks_for_token(attention), attention.tokens, splits_for(gpu, attention)),
                     warps * kWarp,
                     sizeof(typename Kernel::Shared) - (kMaxWarps - warps) * sizeof(typename Kernel::OfWarp));
}

}  // namespace

size_t decode_mailbox_bytes(const Gpu& gpu, const AttentionArguments& attention) {
  return sizeof(float4) * (splits_for(gpu, attention) - 1) * attention.tokens * attention.heads * attention.head_size /
         2;
}

Launch decode_attention(const Gpu& gpu, const AttentionArguments& attention, std::byte* mailboxes) {
  return (attention.padded_head_size() == 64 ? launch_with<64> : launch_with<128>)(gpu, attention, mailboxes);
}

}  // namespace wayra::cuda
