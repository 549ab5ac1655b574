#include "backends/reference/plain_ops.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <span>

#include "base/error.h"
#include "base/portable.h"
#include "base/small_float.h"
#include "graph/sampling.h"
#include "quant/convert.h"

namespace wayra {
namespace {

using Row = std::vector<float>;
using Inputs = std::vector<Operand>;

// A row's place on axes 1 to 3.
struct RowIndex {
  int64_t i1 = 0, i2 = 0, i3 = 0;
};

template <class Visitor>
void for_each_row(const Shape& shape, const Visitor& visit) {
  for (int64_t row = 0; row < shape.rows(); ++row) {
    visit(RowIndex{row % shape[1], row / shape[1] % shape[2], row / shape[1] / shape[2]});
  }
}

template <class T>
T& at(const Operand& x, int64_t i0, RowIndex row = {}) {
  return x.data<T>()[i0 * x.strides[0] + row.i1 * x.strides[1] + row.i2 * x.strides[2] + row.i3 * x.strides[3]];
}

Row read_row(const Operand& x, RowIndex index) {
  Row row(x.shape[0]);
  if (x.buffer->is_weight()) {
    dequantize(x.type, x.buffer->address() + index.i1 * byte_size(x.type, x.shape[0]), row);
    return row;
  }
  for (int64_t i = 0; i < x.shape[0]; ++i) {
    if (x.type == Type::F32) {
      row[i] = at<float>(x, i, index);
    } else {
      row[i] = (x.type == Type::F16 ? from_f16 : from_bf16)(at<uint16_t>(x, i, index));
    }
  }
  return row;
}

void write_row(const Operand& x, RowIndex index, const Row& row) {
  for (int64_t i = 0; i < x.shape[0]; ++i) {
    if (x.type == Type::F32) {
      at<float>(x, i, index) = row[i];
    } else {
      at<uint16_t>(x, i, index) = (x.type == Type::F16 ? to_f16 : to_bf16)(row[i]);
    }
  }
}

// Writes each row of `x` to `out` after `change(row, index)`.
template <class Change>
void map_rows(const Operand& x, const Operand& out, const Change& change) {
  for_each_row(x.shape, [&](RowIndex index) {
    Row row = read_row(x, index);
    change(row, index);
    write_row(out, index, row);
  });
}

// Sixteen partial sums lose less to rounding than one, and run side by side.
float dot(const Row& a, const Row& b) {
  using Four = float __attribute__((vector_size(4 * sizeof(float))));
  Four sums[4] = {};
  size_t i = 0;
  while (i + 16 <= a.size()) {
    for (Four& sum : sums) {
      sum += load_unaligned<Four>(&a[i]) * load_unaligned<Four>(&b[i]);
      i += 4;
    }
  }
  const Four sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  float total = (sum[0] + sum[1]) + (sum[2] + sum[3]);
  for (; i < a.size(); ++i) total += a[i] * b[i];
  return total;
}

void run(op::Copy /*op*/, const Inputs& in, const Operand& out) {
  for_each_row(out.shape, [&](RowIndex row) {
    if (out.type != Type::I32) return write_row(out, row, read_row(in[0], row));
    for (int64_t i = 0; i < out.shape[0]; ++i) at<int32_t>(out, i, row) = at<int32_t>(in[0], i, row);
  });
}

void run(op::GetRows /*op*/, const Inputs& in, const Operand& out) {
  const Operand& table = in[0];
  for (int64_t row = 0; row < out.shape[1]; ++row) {
    const int32_t id = at<int32_t>(in[1], row);
    const bool inside = id >= 0 && id < table.shape[1];
    if (out.type == Type::I32) {
      for (int64_t i = 0; i < out.shape[0]; ++i) at<int32_t>(out, i, {row}) = inside ? at<int32_t>(table, i, {id}) : 0;
    } else {
      write_row(out, {row}, inside ? read_row(table, {id}) : Row(out.shape[0]));
    }
  }
}

void run(op::Binary op, const Inputs& in, const Operand& out) {
  Operand b = in[1];
  for (int axis = 0; axis < kMaxDims; ++axis) {
    if (b.shape[axis] == 1) b.strides[axis] = 0;
  }
  map_rows(in[0], out, [&](Row& row, RowIndex index) {
    for (int64_t i = 0; i < out.shape[0]; ++i) {
      const float other = at<float>(b, i, index);
      row[i] = op.kind == op::Binary::Kind::add ? row[i] + other : row[i] * other;
    }
  });
}

float activate(op::Unary::Kind kind, float x) {
  constexpr float kSqrtTwoOverPi = 0.7978845608F;
  if (kind == op::Unary::Kind::silu) return x / (1 + std::exp(-x));
  if (kind == op::Unary::Kind::gelu) return 0.5F * x * (1 + std::tanh(kSqrtTwoOverPi * (x + 0.044715F * x * x * x)));
  if (kind == op::Unary::Kind::gelu_erf) return 0.5F * x * std::erfc(-x / std::numbers::sqrt2_v<float>);
  return std::tanh(x);
}

void run(op::Unary op, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex /*index*/) {
    for (float& x : row) x = activate(op.kind, x);
  });
}

void run(op::Norm op, const Inputs& in, const Operand& out) {
  map_rows(in[0], out, [&](Row& row, RowIndex /*index*/) {
    const auto count = static_cast<float>(row.size());
    const float mean = op.centered ? static_cast<float>(std::accumulate(row.begin(), row.end(), 0.0) / count) : 0;
    for (float& x : row) x -= mean;
    const float scale = 1 / std::sqrt(dot(row, row) / count + op.epsilon);
    for (float& x : row) x *= scale;
  });
}

void run(op::MatMul /*op*/, const Inputs& in, const Operand& out) {
  std::vector<Row> tokens;
  for_each_row(in[1].shape, [&](RowIndex index) { tokens.push_back(read_row(in[1], index)); });
  for (int64_t n = 0; n < out.shape[0]; ++n) {
    const Row weights = read_row(in[0], {n});
    for (int64_t token = 0; token < out.shape[1]; ++token) at<float>(out, n, {token}) = dot(weights, tokens[token]);
  }
}

void run(op::Rope op, const Inputs& in, const Operand& out) {
  const int64_t pairs = in[2].shape[0];
  const bool adjacent = op.pairing == op::Rope::Pairing::adjacent;
  map_rows(in[0], out, [&](Row& head, RowIndex index) {
    const auto position = static_cast<float>(at<int32_t>(in[1], index.i2));
    for (int64_t i = 0; i < pairs; ++i) {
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

void run(op::CacheAppend /*op*/, const Inputs& in, const Operand& cache) {
  constexpr float kLargestF16 = 65504;
  for_each_row(in[0].shape, [&](RowIndex index) {
    const int32_t slot = at<int32_t>(in[1], index.i2);
    require(slot >= 0 && slot / kPageTokens < cache.shape[3], "slot {} is outside the cache {}", slot, cache.shape);
    Row head = read_row(in[0], index);
    if (cache.type == Type::F16) {
      for (float& x : head) x = std::isnan(x) ? x : std::clamp(x, -kLargestF16, kLargestF16);
    }
    write_row(cache, {slot % kPageTokens, index.i1, slot / kPageTokens}, head);
  });
}

// softmax(scale * keys . query) . values
Row attend(const Row& query, std::span<const Row> keys, std::span<const Row> values, float scale) {
  Row scores(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) scores[i] = scale * dot(query, keys[i]);
  const float highest = std::ranges::max(scores);
  for (float& score : scores) score = std::exp(score - highest);
  const auto total = static_cast<float>(std::accumulate(scores.begin(), scores.end(), 0.0));
  Row mixed(query.size());
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t d = 0; d < mixed.size(); ++d) mixed[d] += scores[i] * values[i][d];
  }
  for (float& x : mixed) x /= total;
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
          write_row(out, {head, row}, attend(read_row(q, {head, row}), visible(keys), visible(values), op.scale));
        }
      }
    }
  }
}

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

void run(op::Sample /*op*/, const Inputs& in, const Operand& out) {
  for (int64_t row = 0; row < out.shape[0]; ++row) {
    std::array<int32_t, kSampleSettingsWords> words{};
    for (int i = 0; i < kSampleSettingsWords; ++i) words[i] = at<int32_t>(in[1], i, {row});
    at<int32_t>(out, row) = sample_row(read_row(in[0], {row}), std::bit_cast<SampleSettings>(words));
  }
}

}  // namespace

void run_plain(const step::Plain& step) {
  std::visit([&](auto op) { run(op, step.inputs, step.output); }, step.op);
}

}  // namespace wayra
