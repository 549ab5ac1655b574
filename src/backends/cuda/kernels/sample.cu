// op::Sample. Each warp finds the best logit of one part of a row. The k best of those bound the k best of all from
// below, so the last block to finish looks again at k parts only.

#include "backends/cuda/kernels/entry.cuh"
#include "backends/cuda/kernels/view.cuh"
#include "backends/cuda/plain.h"
#include "graph/sampling.h"

namespace wayra::cuda {
namespace {

constexpr int kThreads = KernelDefaults::kMaxThreads;
constexpr int kWarps = kThreads / kWarp;
constexpr int kParts = kThreads;
constexpr int kCapacity = 1024;  // candidates; if there are more, the bound is raised and the search repeated
static_assert(kParts >= kMaxDeviceTopK);

// Orders by logit, and equal logits by falling id. 0 stands for no candidate.
using Key = unsigned long long;

// NaN counts as +infinity: both make the row invalid.
WAYRA_DEVICE Key make_key(float logit, uint32_t id) {
  return Key{ordered_bits(isnan(logit) ? INFINITY : logit)} << 32 | ~id;
}

WAYRA_DEVICE int32_t id_of(Key key) { return ~static_cast<uint32_t>(key); }

WAYRA_DEVICE float logit_of(Key key) { return from_ordered_bits(key >> 32); }

WAYRA_DEVICE Key warp_best(Key key) {
  for (int mask = 1; mask < kWarp; mask *= 2) key = max(key, __shfl_xor_sync(kAllLanes, key, mask));
  return key;
}

struct Sample : KernelDefaults {
  struct Shared {
    Key candidates[kCapacity];
    Key best[kMaxDeviceTopK];
    float logits[kMaxDeviceTopK];
    int count;
  };

  View logits, settings, output;
  Key* part_bests;  // [row][part]
  int* counters;
  int part_length;

  static WAYRA_DEVICE int row() { return blockIdx.x; }

  template <class Visit>
  WAYRA_DEVICE void scan_part(int part, Visit visit) const {
    constexpr int kBatch = 20;  // loads in flight: enough for a vocabulary of 160,000
    const float* values = &logits.element({0, row()});
    const int end = min((part + 1) * part_length, static_cast<int>(logits.shape[0]));
    for (int first = part * part_length + lane_index(); first < end; first += kBatch * kWarp) {
      float batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i)
        batch[i] = first + i * kWarp < end ? values[(first + i * kWarp) * logits.strides[0]] : 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kWarp < end) visit(make_key(batch[i], first + i * kWarp));
      }
    }
  }

  // Sorts the k best candidates into `best`, which is 0 where there are fewer.
  static WAYRA_DEVICE void keep_best(Shared& shared, int count, int k) {
    if (threadIdx.x < k) shared.best[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kThreads) {
      const Key key = shared.candidates[i];
      int rank = 0;
#pragma unroll 8
      for (int j = 0; j < count; ++j) rank += shared.candidates[j] > key;
      if (rank < k && key != 0) shared.best[rank] = key;
    }
    __syncthreads();
  }

  WAYRA_DEVICE void find_best(Shared& shared, int k) const {
    keep_best(shared, kParts, k);
    // A warp's j-th part is in its lane j.
    const int slot = lane_index() * kWarps + warp_index();
    const Key own = slot < k ? shared.best[slot] : 0;
    const int own_part = own != 0 ? id_of(own) / part_length : kParts;
    for (int count = kCapacity + 1; count > kCapacity;) {
      const Key bound = shared.best[k - 1];
      if (threadIdx.x == 0) shared.count = 0;
      __syncthreads();
      for (int j = 0; j < ceil_div(k, kWarps); ++j) {
        scan_part(__shfl_sync(kAllLanes, own_part, j), [&](Key key) {
          if (key < bound) return;
          const int place = atomicAdd(&shared.count, 1);
          if (place < kCapacity) shared.candidates[place] = key;
        });
      }
      __syncthreads();
      count = shared.count;
      keep_best(shared, min(count, kCapacity), k);
    }
  }

  WAYRA_DEVICE void run() const {
    __shared__ Shared shared;
    SampleSettings chosen;
    for (int i = 0; i < kSampleSettingsWords; ++i)
      reinterpret_cast<int32_t*>(&chosen)[i] = settings.element<int32_t>({i, row()});
    const int part = blockIdx.y * kWarps + warp_index();
    Key best = 0;
    scan_part(part, [&](Key key) { best = max(best, key); });
    best = warp_best(best);
    if (lane_index() == 0) part_bests[row() * kParts + part] = best;
    if (!last_block_to_arrive(counters + row(), gridDim.y)) return;

    const int k = min(max(chosen.top_k, 1), static_cast<int>(min(int64_t{kMaxDeviceTopK}, logits.shape[0])));
    best = part_bests[row() * kParts + threadIdx.x];
    if (k == 1) {
      best = warp_best(best);
      if (lane_index() == 0) shared.candidates[threadIdx.x / kWarp] = best;
      __syncthreads();
      best = warp_best(shared.candidates[threadIdx.x % kWarps]);
    } else {
      shared.candidates[threadIdx.x] = best;
      find_best(shared, k);
      if (threadIdx.x < k) shared.logits[threadIdx.x] = logit_of(shared.best[threadIdx.x]);
      __syncthreads();
      best = shared.best[0];
    }
    if (threadIdx.x != 0) return;
    const bool valid = isfinite(logit_of(best));
    if (valid && k > 1) best = shared.best[draw_candidate(shared.logits, k, chosen)];
    output.element<int32_t>({row()}) = valid ? id_of(best) : kInvalidLogits;
  }
};

}  // namespace

size_t sample_workspace_bytes(const step::Plain& step) { return sizeof(Key) * kParts * step.output.shape[0]; }

Launch sample(const Gpu& gpu, const step::Plain& step, std::byte* workspace, int* counters) {
  const Operand& logits = step.inputs[0];
  const int part_length = round_up(ceil_div(static_cast<int>(logits.shape[0]), kParts), kWarp);
  const Sample kernel{{},       logits,     step.inputs[1], step.output, reinterpret_cast<Key*>(workspace),
                      counters, part_length};
  return make_launch(gpu, kernel, dim3(logits.shape[1], kParts / kWarps));
}

}  // namespace wayra::cuda
