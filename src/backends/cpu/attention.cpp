#include "backends/cpu/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "backends/cpu/cache_rows.h"
#include "backends/cpu/flash.h"
#include "backends/cpu/rows.h"
#include "base/error.h"

namespace wayra::cpu {
namespace {

// Queries in a prefill task. They share the widening of each page, and their state stays in the second-level cache.
int64_t task_queries(int64_t key_size, int64_t value_size) { return key_size + value_size > 512 ? 64 : 128; }

// Without a `k` it appends nothing. The rows of q and of the caches are dense, but may lie anywhere.
class AttentionJob final : public Job {
 public:
  AttentionJob(const step::SelfAttention& step, Phase phase, Workers& workers)
      : step_(step),
        phase_(step.op.causal ? phase : Phase::prefill),
        workers_(workers),
        size_(step.q.shape[0]),
        padded_(padded_head(size_)),
        value_size_(step.output.shape[0]),
        cache_heads_(step.key_cache.shape[2]),
        group_(step.q.shape[1] / cache_heads_),
        tokens_(step.q.shape[2]),
        task_tokens_(ceil_div(task_queries(size_, value_size_), group_)),
        window_(step.op.window > 0 ? step.op.window : std::numeric_limits<int32_t>::max()),
        rows_(tokens_) {
    workers_.reserve_own(flash_scratch_floats(size_, value_size_, task_tokens_ * group_));
  }

  void run() override {
    const int64_t spans = locate_rows();
    const int64_t heads = cache_heads_ * group_;
    const int64_t partials = phase_ == Phase::decode ? spans * heads * Partial::floats(value_size_) : 0;
    workers_.shared().reserve((query_floats() + partials) * sizeof(float));
    workers_.for_each(tokens_, 4, [this](int64_t row, int thread) { prepare(row, workers_.own(thread)); });
    if (phase_ == Phase::prefill) return attend_prompts();
    attend_spans(spans);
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
      require(pages[i] >= 0 && pages[i] < std::min(step_.key_cache.shape[3], step_.value_cache.shape[3]),
              "page {} is outside the cache {}", pages[i], step_.key_cache.shape);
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
    return {workers_.shared().data<float>() + query_floats() + index * Partial::floats(value_size_)};
  }
  float* output(int64_t row, int64_t head) const {
    return step_.output.data<float>() + (row * cache_heads_ * group_ + head) * value_size_;
  }
  const float* input(const Operand& x, int64_t row, int64_t head) const {
    return x.data<float>() + row * x.strides[2] + head * x.strides[1];
  }

  const float* sinks(int64_t head) const { return step_.sinks ? step_.sinks->data<float>() + head : nullptr; }

  CacheHead cache_head(const Row& row, int64_t head) const {
    return {cache_rows(step_.key_cache, head), cache_rows(step_.value_cache, head), row.pages};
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

  void prepare(int64_t row, float* spare) const {
    const auto turns = compute_turns(row, spare + size_);
    const float scale = step_.op.scale;
    for (int64_t head = 0; head < cache_heads_ * group_; ++head) {
      float* q = query(row, head);
      norm_and_turn(input(step_.q, row, head), step_.q_norm, turns, q);
      for (int64_t i = 0; i < size_; ++i) q[i] *= scale;
      std::fill(q + size_, q + padded_, 0.0F);
    }
    if (step_.k.buffer == nullptr) return;
    const int64_t slot = step_.slots.data<int32_t>()[row];
    for (int64_t head = 0; head < cache_heads_; ++head) {
      norm_and_turn(input(step_.k, row, head), step_.k_norm, turns, spare);
      append_row(step_.key_cache, slot, head, spare);
      append_row(step_.value_cache, slot, head, input(step_.v, row, head));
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
        const Prompt prompt{count,
                            row.position,
                            window_,
                            reach,
                            sinks(head * group_),
                            output(first, head * group_),
                            cache_heads_ * group_ * value_size_};
        attend_prompt(cache_head(row, head), {query(first, head * group_), group_, step_.op.soft_cap}, prompt,
                      workers_.own(thread));
      }
    });
  }

  // Spans are numbered through the batch, and then by cache head.
  const Row& row_of(int64_t span) const {
    return *std::ranges::upper_bound(rows_, span / cache_heads_, {}, &Row::end_span);
  }

  Span span_at(int64_t span) const {
    const Row& row = row_of(span);
    const int64_t first = (row.oldest / kSpanPositions + span / cache_heads_ - row.first_span) * kSpanPositions;
    return {cache_head(row, span % cache_heads_), std::max(first, row.oldest),
            std::min(first + kSpanPositions, row.position + 1)};
  }

  // A task takes several spans where there are enough, so that each can fetch the start of the next.
  void attend_spans(int64_t spans) const {
    const int64_t parts = ceil_div(group_, kSpanHeads);
    const int64_t count = spans * cache_heads_ * parts;
    const int64_t grain = std::clamp<int64_t>(count / workers_.count() / 4, 1, 8);
    workers_.for_each(count, grain, [&](int64_t index, int thread) {
      const int64_t span = index / parts;
      const int64_t within = index % parts * kSpanHeads;
      const int64_t head = span % cache_heads_ * group_ + within;
      const bool continues = (index + 1) % grain != 0 && index + 1 < count && (index + 1) % parts == 0;
      const Span next = continues ? span_at(span + 1) : Span{};
      const Queries queries{query(&row_of(span) - rows_.data(), head), std::min(kSpanHeads, group_ - within),
                            step_.op.soft_cap};
      attend_span(span_at(span), continues ? &next : nullptr, queries, partial(span / cache_heads_, head).data,
                  workers_.own(thread));
    });
  }

  void merge(int64_t index, int64_t head) const {
    const Row& row = rows_[index];
    if (!row.pages) return;
    const float sink = step_.sinks ? *sinks(head) : -INFINITY;
    float highest = sink;
    for (int64_t span = row.first_span; span < row.end_span; ++span) {
      highest = std::max(highest, partial(span, head).highest());
    }
    const std::span y(output(index, head), value_size_);
    std::ranges::fill(y, 0.0F);
    float total = std::exp(sink - highest);
    for (int64_t span = row.first_span; span < row.end_span; ++span) {
      const Partial part = partial(span, head);
      const float weight = std::exp(part.highest() - highest);
      total += weight * part.total();
      add_scaled(part.mixed(), weight, value_size_, y.data());
    }
    for (float& value : y) value /= total;
  }

  step::SelfAttention step_;
  Phase phase_;
  Workers& workers_;
  int64_t size_, padded_, value_size_;
  int64_t cache_heads_, group_;  // query heads for each cache head
  int64_t tokens_, task_tokens_, window_;
  std::vector<Row> rows_;
};

std::unique_ptr<Job> make_append(const step::Plain& step, Workers& workers) {
  return make_job([step, &workers] {
    const Operand& x = step.inputs[0];
    const Operand& slots = step.inputs[1];
    workers.for_each(x.shape[2], rows_in_task(x.shape[0] * x.shape[1]), [&](int64_t row, int /*thread*/) {
      for (int64_t head = 0; head < x.shape[1]; ++head) {
        append_row(step.output, slots.data<int32_t>()[row * slots.strides[0]], head,
                   x.data<float>() + row * x.strides[2] + head * x.strides[1]);
      }
    });
  });
}

}  // namespace

std::unique_ptr<Job> make_attention(const step::SelfAttention& step, Phase phase, Workers& workers) {
  return std::make_unique<AttentionJob>(step, phase, workers);
}

std::unique_ptr<Job> make_cache_op(const step::Plain& step, Phase phase, Workers& workers) {
  const std::vector<Operand>& in = step.inputs;
  if (std::holds_alternative<op::CacheAppend>(step.op)) {
    return has_dense_rows(in[0]) && has_dense_rows(step.output) ? make_append(step, workers) : nullptr;
  }
  const auto* op = std::get_if<op::Attention>(&step.op);
  if (op == nullptr || !std::all_of(in.begin(), in.end(), has_dense_rows) || !step.output.is_dense()) return nullptr;
  return make_attention({.op = *op,
                         .q = in[0],
                         .key_cache = in[1],
                         .value_cache = in[2],
                         .sequences = {in[3], in[4], in[5], in[6]},
                         .output = step.output,
                         .sinks = in.size() > 7 ? std::optional(in[7]) : std::nullopt},
                        phase, workers);
}

}  // namespace wayra::cpu
