#include "graph/sampling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/reference/ops.h"

namespace wayra::reference {
namespace {

int32_t sample_row(const Row& logits, const SampleSettings& settings) {
  const auto is_invalid = [](float logit) { return std::isnan(logit) || logit == INFINITY; };
  if (std::ranges::any_of(logits, is_invalid) || std::ranges::max(logits) == -INFINITY) return kInvalidLogits;

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const int count = std::clamp(settings.top_k, 1, static_cast<int>(std::min<size_t>(kMaxDeviceTopK, ids.size())));
  std::partial_sort(ids.begin(), ids.begin() + count, ids.end(),
                    [&](int32_t a, int32_t b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  Row candidates(count);
  for (int i = 0; i < count; ++i) candidates[i] = logits[ids[i]];
  return ids[draw_candidate(candidates.data(), count, settings)];
}

}  // namespace

void run(op::Mask /*op*/, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& logits, RowIndex index) {
    const int32_t mask = at<int32_t>(in[2], index.i1);
    if (mask < 0 || mask >= in[1].shape[1]) return;
    for (int64_t token = 0; token < out.shape[0]; ++token) {
      const bool allowed = (at<uint32_t>(in[1], token / op::Mask::kBits, {mask}) >> token % op::Mask::kBits & 1) != 0;
      if (!allowed) logits[token] = -INFINITY;
    }
  });
}

void run(op::Sample /*op*/, const Inputs& in, const Operand& out) {
  for (int64_t row = 0; row < out.shape[0]; ++row) {
    std::array<int32_t, kSampleSettingsWords> words{};
    for (int i = 0; i < kSampleSettingsWords; ++i) words[i] = at<int32_t>(in[1], i, {row});
    at<int32_t>(out, row) = sample_row(read_row(in[0], {row}), std::bit_cast<SampleSettings>(words));
  }
}

}  // namespace wayra::reference
