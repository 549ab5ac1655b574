#include <algorithm>
#include <cmath>
#include <span>

#include "backends/reference/ops.h"
#include "base/error.h"

namespace wayra::reference {
namespace {

Row attend(op::Attention op, const Row& query, std::span<const Row> keys, std::span<const Row> values, float sink) {
  Row scores(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const float score = op.scale * dot(query, keys[i]);
    scores[i] = op.soft_cap == 0 ? score : op.soft_cap * std::tanh(score / op.soft_cap);
  }
  normalize_scores(scores, sink);
  Row mixed(values[0].size());
  for (size_t i = 0; i < values.size(); ++i) add_scaled(mixed, scores[i], values[i]);
  return mixed;
}

// One head of a sequence's cache, at positions `first` to `last`.
std::vector<Row> read_cache(const Operand& cache, const Sequences<Operand>& sequences, int64_t sequence, int64_t head,
                            int64_t first, int64_t last) {
  std::vector<Row> rows;
  for (int64_t position = first; position <= last; ++position) {
    const int64_t entry = at<int32_t>(sequences.page_starts, sequence) + position / kPageTokens;
    require(entry >= 0 && entry < sequences.pages.shape[0], "sequence {} has no page for position {}", sequence,
            position);
    const int32_t page = at<int32_t>(sequences.pages, entry);
    require(page >= 0 && page < cache.shape[3], "page {} is outside the cache {}", page, cache.shape);
    rows.push_back(read_row(cache, {position % kPageTokens, head, page}));
  }
  return rows;
}

}  // namespace

void run(op::Rope op, const Inputs& in, const Operand& out) {
  const int64_t pairs = in[2].shape[0];
  const bool adjacent = op.pairing == op::Rope::Pairing::adjacent;
  map_rows(in[0], out, [&](Row& head, RowIndex index) {
    for (int64_t i = 0; i < pairs; ++i) {
      const int32_t axis = in.size() == 4 ? at<int32_t>(in[3], i) : 0;
      const auto position =
          static_cast<float>(at<int32_t>(in[1], index.i2, {axis >= 0 && axis < in[1].shape[1] ? axis : 0}));
      const float angle = position * at<float>(in[2], i);
      const float cos = std::cos(angle) * op.magnitude;
      const float sin = std::sin(angle) * op.magnitude;
      float& a = head[adjacent ? 2 * i : i];
      float& b = head[adjacent ? 2 * i + 1 : i + pairs];
      const float turned = a * cos - b * sin;
      b = a * sin + b * cos;
      a = turned;
    }
  });
}

void run(op::Attention op, const Inputs& in, const Operand& out) {
  const Operand& q = in[0];
  const Sequences<Operand> sequences{in[3], in[4], in[5], in[6]};
  const int64_t group = q.shape[1] / in[1].shape[2];
  const auto position = [&](int64_t row) -> int64_t { return at<int32_t>(sequences.positions, row); };
  const auto oldest = [&](int64_t row) {
    return op.window == 0 ? 0 : std::max<int64_t>(position(row) - op.window + 1, 0);
  };

  for (int64_t sequence = 0; sequence < sequences.page_starts.shape[0]; ++sequence) {
    const int64_t begin = at<int32_t>(sequences.row_starts, sequence);
    const int64_t end = at<int32_t>(sequences.row_starts, sequence + 1);
    if (begin == end) continue;
    for (int64_t cache_head = 0; cache_head < in[1].shape[2]; ++cache_head) {
      const auto keys = read_cache(in[1], sequences, sequence, cache_head, oldest(begin), position(end - 1));
      const auto values = read_cache(in[2], sequences, sequence, cache_head, oldest(begin), position(end - 1));
      for (int64_t row = begin; row < end; ++row) {
        const int64_t newest = position(op.causal ? row : end - 1);
        const auto visible = [&](const std::vector<Row>& rows) {
          return std::span(rows).subspan(oldest(row) - oldest(begin), newest - oldest(row) + 1);
        };
        for (int64_t head = cache_head * group; head < (cache_head + 1) * group; ++head) {
          const float sink = in.size() == 8 ? at<float>(in[7], head) : -INFINITY;
          write_row(out, {head, row}, attend(op, read_row(q, {head, row}), visible(keys), visible(values), sink));
        }
      }
    }
  }
}

}  // namespace wayra::reference
