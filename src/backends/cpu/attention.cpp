#include "backends/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "backends/cpu/flash.h"
#include "backends/cpu/rows.h"
#include "base/error.h"

namespace wayra::cpu {
namespace {

// Queries in a prefill task. They share the widening of each page.
constexpr int64_t kTaskQueries = 128;

// Decode cuts a context at the multiples of this, whatever the threads or the batch, so its rounding is always the
// same.
constexpr int64_t kSpanPositions = 8 * kPageTokens;

class AttentionJob final : public Job {
 public:
  AttentionJob(const step::SelfAttention& step, Phase phase, Workers& workers)
      : step_(step),
        phase_(step.op.causal ? phase : Phase::prefill),
        workers_(workers),
        size_(step.q.shape[0]),
        padded_(padded_head(size_)),
        cache_heads_(step.k.shape[1]),
        group_(step.q.shape[1] / cache_heads_),
        tokens_(step.q.shape[2]),
        task_tokens_(ceil_div(kTaskQueries, group_)),
        window_(step.op.window > 0 ? step.op.window : std::numeric_limits<int32_t>::max()),
        rows_(tokens_) {
    workers_.reserve_own(flash_scratch_floats(size_, task_tokens_ * group_));
  }

  void run() override {
    const int64_t spans = locate_rows();
    const int64_t partials = phase_ == Phase::decode ? spans * cache_heads_ * group_ * Partial::floats(size_) : 0;
    workers_.shared().reserve((query_floats() + partials) * sizeof(float));
    workers_.for_each(tokens_, 4, [this](int64_t row, int thread) { prepare(row, workers_.own(thread)); });
    if (phase_ == Phase::prefill) return attend_prompts();
    workers_.pool().for_each(spans * cache_heads_, [this](int64_t task, int thread) {
      attend_one_span(task / cache_heads_, task % cache_heads_, workers_.own(thread));
    });
    const int64_t heads = cache_heads_ * group_;
    workers_.for_each(tokens_ * heads, std::max<int64_t>(1, 256 * tokens_ / std::max<int64_t>(spans, 1)),
                      [&](int64_t index, int /*thread*/) { merge(index / heads, index % heads); });
  }

 private:
  // A token of the batch. One that is in no sequence has no spans, and attends to nothing.
  struct Row {
    const int32_t* pages = nullptr;
    int64_t sequence_end = 0;  // a row
    int64_t position = 0, oldest = 0;
    int64_t first_span = 0, end_span = 0;  // counted over the whole batch
  };

  // Checks every index that the kernels will follow, and returns the number of spans.
  int64_t locate_rows() {
    const Sequences<Operand>& sequences = step_.sequences;
    const int32_t* row_starts = sequences.row_starts.data<int32_t>();
    std::ranges::fill(rows_, Row{});
    for (int64_t sequence = 0; sequence < sequences.page_starts.shape[0]; ++sequence) {
      const int64_t begin = row_starts[sequence];
      const int64_t end = row_starts[sequence + 1];
      require(0 <= begin && begin <= end && end <= tokens_, "sequence {} has rows outside its batch", sequence);
      if (begin == end) continue;
      const int64_t first = sequences.positions.data<int32_t>()[begin];
      const auto oldest = [&](int64_t position) { return std::max<int64_t>(0, position - window_ + 1); };
      const int32_t* pages = checked_pages(sequence, std::min(first, oldest(first)), first + end - begin - 1);
      for (int64_t row = begin; row < end; ++row) {
        rows_[row] = {pages, end, first + row - begin, oldest(first + row - begin)};
      }
    }
    int64_t spans = 0;
    for (Row& row : rows_) {
      row.first_span = spans;
      if (row.pages) spans += row.position / kSpanPositions - row.oldest / kSpanPositions + 1;
      row.end_span = spans;
    }
    return spans;
  }

  const int32_t* checked_pages(int64_t sequence, int64_t first, int64_t last) const {
    const Operand& list = step_.sequences.pages;
    const int64_t start = step_.sequences.page_starts.data<int32_t>()[sequence];
    require(first >= 0 && start + first / kPageTokens >= 0 && start + last / kPageTokens < list.shape[0],
            "sequence {} has no pages for positions {} to {}", sequence, first, last);
    const int32_t* pages = list.data<int32_t>() + start;
    for (int64_t i = first / kPageTokens; i <= last / kPageTokens; ++i) {
      require(pages[i] >= 0 && pages[i] < step_.key_cache.shape[3], "page {} is outside the cache {}", pages[i],
              step_.key_cache.shape);
    }
    return pages;
  }

  // Shared memory holds the queries, [cache head][token][head][padded head], then [span][head] partial results.
  int64_t query_floats() const { return cache_heads_ * tokens_ * group_ * padded_; }
  float* query(int64_t row, int64_t head) const {
    return workers_.shared().data<float>() + ((head / group_ * tokens_ + row) * group_ + head % group_) * padded_;
  }
  Partial partial(int64_t span, int64_t head) const {
    const int64_t index = span * cache_heads_ * group_ + head;
    return {workers_.shared().data<float>() + query_floats() + index * Partial::floats(size_)};
  }
  float* output(int64_t row, int64_t head) const {
    return step_.output.data<float>() + (row * cache_heads_ * group_ + head) * size_;
  }
  const float* input(const Operand& x, int64_t row, int64_t head) const {
    return x.data<float>() + row * x.strides[2] + head * size_;
  }

  bool f16() const { return step_.key_cache.type == Type::F16; }
  size_t head_bytes() const { return size_ * (f16() ? sizeof(uint16_t) : sizeof(float)); }
  size_t page_bytes() const { return cache_heads_ * kPageTokens * head_bytes(); }

  CacheHead cache_head(const Row& row, int64_t head) const {
    const size_t offset = head * kPageTokens * head_bytes();
    return {step_.key_cache.data<std::byte>() + offset,
            step_.value_cache.data<std::byte>() + offset,
            page_bytes(),
            row.pages,
            size_,
            f16()};
  }

  // `turns` has the cosines, then the sines.
  void norm_and_turn(const float* x, const std::optional<step::ScaledNorm>& norm, std::span<const float> turns,
                     float* y) const {
    if (norm) {
      normalize(*norm, x, size_, y);
    } else {
      std::copy_n(x, size_, y);
    }
    const size_t pairs = turns.size() / 2;
    const auto turn = [&](size_t pair, float& a, float& b) {
      const float first = a;
      a = first * turns[pair] - b * turns[pairs + pair];
      b = first * turns[pairs + pair] + b * turns[pair];
    };
    if (step_.rope && step_.rope->op.pairing == op::Rope::Pairing::adjacent) {
      for (size_t pair = 0; pair < pairs; ++pair) turn(pair, y[2 * pair], y[2 * pair + 1]);
    } else {
      for (size_t pair = 0; pair < pairs; ++pair) turn(pair, y[pair], y[pairs + pair]);
    }
  }

  std::span<const float> compute_turns(int64_t row, float* turns) const {
    if (!step_.rope) return {};
    const int64_t pairs = step_.rope->frequencies.shape[0];
    const auto position = static_cast<float>(step_.sequences.positions.data<int32_t>()[row]);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const float angle = position * step_.rope->frequencies.data<float>()[pair];
      turns[pair] = std::cos(angle) * step_.rope->op.magnitude;
      turns[pairs + pair] = std::sin(angle) * step_.rope->op.magnitude;
    }
    return {turns, turns + 2 * pairs};
  }

  void append(const Operand& cache, int64_t slot, int64_t head, const float* x) const {
    std::byte* place = cache.data<std::byte>() + slot / kPageTokens * page_bytes() +
                       (head * kPageTokens + slot % kPageTokens) * head_bytes();
    if (f16()) return narrow_to_f16(x, size_, reinterpret_cast<uint16_t*>(place));
    std::copy_n(x, size_, reinterpret_cast<float*>(place));
  }

  void prepare(int64_t row, float* spare) const {
    const int64_t slot = step_.slots.data<int32_t>()[row];
    require(slot >= 0 && slot / kPageTokens < step_.key_cache.shape[3], "slot {} is outside the cache {}", slot,
            step_.key_cache.shape);
    const auto turns = compute_turns(row, spare + size_);
    const float scale = step_.op.scale;
    for (int64_t head = 0; head < cache_heads_ * group_; ++head) {
      float* q = query(row, head);
      norm_and_turn(input(step_.q, row, head), step_.q_norm, turns, q);
      for (int64_t i = 0; i < size_; ++i) q[i] *= scale;
      std::fill(q + size_, q + padded_, 0.0F);
    }
    for (int64_t head = 0; head < cache_heads_; ++head) {
      norm_and_turn(input(step_.k, row, head), step_.k_norm, turns, spare);
      append(step_.key_cache, slot, head, spare);
      append(step_.value_cache, slot, head, input(step_.v, row, head));
    }
  }

  void attend_prompts() const {
    const int64_t blocks = ceil_div(tokens_, task_tokens_);
    workers_.pool().for_each(blocks * cache_heads_, [&](int64_t task, int thread) {
      const int64_t head = task / blocks;
      // Later tokens see more, so they start first.
      const int64_t begin = (blocks - 1 - task % blocks) * task_tokens_;
      const int64_t end = std::min(tokens_, begin + task_tokens_);
      for (int64_t first = begin, count = 0; first < end; first += count) {
        const Row& row = rows_[first];
        count = row.pages ? std::min(end, row.sequence_end) - first : 1;
        if (!row.pages) continue;
        const int64_t reach = step_.op.causal ? 0 : rows_[row.sequence_end - 1].position;
        attend_prompt(cache_head(row, head), {query(first, head * group_), group_, count, row.position, window_, reach},
                      output(first, head * group_), cache_heads_ * group_ * size_, workers_.own(thread));
      }
    });
  }

  void attend_one_span(int64_t span, int64_t head, float* scratch) const {
    const auto row = std::ranges::upper_bound(rows_, span, {}, &Row::end_span);
    const int64_t first = (row->oldest / kSpanPositions + span - row->first_span) * kSpanPositions;
    const Queries queries{query(row - rows_.begin(), head * group_), group_, 1, row->position, window_};
    attend_span(cache_head(*row, head), queries, std::max(first, row->oldest),
                std::min(first + kSpanPositions, row->position + 1), partial(span, head * group_).data, scratch);
  }

  void merge(int64_t index, int64_t head) const {
    const Row& row = rows_[index];
    if (!row.pages) return;
    float highest = -INFINITY;
    for (int64_t span = row.first_span; span < row.end_span; ++span) {
      highest = std::max(highest, partial(span, head).highest());
    }
    const std::span y(output(index, head), size_);
    std::ranges::fill(y, 0.0F);
    float total = 0;
    for (int64_t span = row.first_span; span < row.end_span; ++span) {
      const Partial part = partial(span, head);
      const float weight = std::exp(part.highest() - highest);
      total += weight * part.total();
      for (size_t i = 0; i < y.size(); ++i) y[i] += weight * part.mixed()[i];
    }
    for (float& value : y) value /= total;
  }

  step::SelfAttention step_;
  Phase phase_;
  Workers& workers_;
  int64_t size_, padded_;
  int64_t cache_heads_, group_;  // query heads for each cache head
  int64_t tokens_, task_tokens_, window_;
  std::vector<Row> rows_;
};

}  // namespace

bool supports_attention(const step::SelfAttention& step) {
  const Operand& keys = step.key_cache;
  const Operand& values = step.value_cache;
  return (keys.type == Type::F16 || keys.type == Type::F32) && values.type == keys.type && values.shape == keys.shape &&
         !step.sinks && step.op.soft_cap == 0;
}

std::unique_ptr<Job> make_attention(const step::SelfAttention& step, Phase phase, Workers& workers) {
  return std::make_unique<AttentionJob>(step, phase, workers);
}

}  // namespace wayra::cpu
