#include "backends/cpu/grouped.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/prefetch.h"

namespace wayra::cpu {
namespace {

// Tokens that share one pass over the weights. A piece of their inputs fits a 512 KiB second-level cache.
constexpr int64_t kGroupTokens = 256;
constexpr int64_t kSumsFloats = kGroupTokens * kStripRows;

// Weights times tokens. The upper limit bounds how long one slow thread can keep the rest waiting; below the lower one,
// handing out a task costs a noticeable share of it.
constexpr int64_t kMostTaskWork = 4 << 20;
constexpr int64_t kLeastTaskWork = 32 << 10;

// For each thread, so that all finish together. Many tokens gain more than that from tasks of whole strips.
constexpr int64_t kTasksForThread = 64;
constexpr int64_t kLeastStrips = 8;

constexpr int64_t kTokensAhead = 12;

// Only an output layer is this tall. It keeps decode's arithmetic: a prompt gives it one token, which gains nothing
// from integers, and its rounding reaches the logits undamped.
bool gives_logits(const GroupedProducts::Form& form) {
  const Shape& shape = form.projections[0].weight.shape;
  return form.projections.size() == 1 && !form.activation && shape[1] > 6 * shape[0];
}

}  // namespace

GroupedProducts::GroupedProducts(const Form& form, Phase phase, Workers& workers)
    : form_(form), workers_(workers), length_(form.projections[0].weight.shape[0]) {
  for (const auto& projection : form_.projections) {
    auto& weight = static_cast<Weight&>(*projection.weight.buffer);
    const Product product = product_for(weight.type(), gives_logits(form) ? Phase::decode : phase);
    const auto alike = std::ranges::find(sources_, weight.type(), [](const Source& s) { return s.weight->type(); });
    sources_.push_back({&weight, product, projection.bias ? projection.bias->data<float>() : nullptr,
                        ceil_div<int64_t>(length_, product.block) * product.input_bytes,
                        static_cast<size_t>(alike - sources_.begin())});
  }
  workers_.reserve_own(std::max(length_, 2 * kSumsFloats));
}

void GroupedProducts::assign(const std::vector<Token>& tokens) {
  sort_by_matrix(tokens);
  size_t bytes = 0;
  for (size_t i = 0; i < sources_.size(); ++i) {
    Source& source = sources_[i];
    source.inputs_offset = source.converter == i ? bytes : sources_[source.converter].inputs_offset;
    if (source.converter == i) bytes += round_up(source.token_bytes * tokens_.size(), kCacheLine);
  }
  workers_.shared().reserve(bytes);
  plan_tasks();
}

void GroupedProducts::sort_by_matrix(const std::vector<Token>& tokens) {
  starts_.assign(sources_[0].weight->matrices() + 1, 0);
  for (const Token& token : tokens) ++starts_[token.matrix + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  groups_.clear();
  for (size_t matrix = 0; matrix + 1 < starts_.size(); ++matrix) {
    for (int64_t first = starts_[matrix]; first < starts_[matrix + 1]; first += kGroupTokens) {
      const auto count = static_cast<int>(std::min(kGroupTokens, starts_[matrix + 1] - first));
      groups_.insert(groups_.end(), count, {first, count});
    }
  }
  tokens_.resize(tokens.size());
  for (const Token& token : tokens) tokens_[starts_[token.matrix]++] = token;
}

void GroupedProducts::plan_tasks() {
  int64_t all_work = 0;
  for (const Source& source : sources_) all_work += source.weight->rows() * length_ * std::ssize(tokens_);
  const int64_t share = all_work / workers_.count() / kTasksForThread;
  tasks_.clear();
  for (size_t first = 0; first < tokens_.size(); first += groups_[first].count) {
    const int64_t row_work = length_ * groups_[first].count * (form_.gated ? 2 : 1);
    const int64_t work = std::clamp(share, kLeastTaskWork, std::max(kMostTaskWork, kStripRows * row_work));
    for (size_t output = 0; output < (form_.gated ? 1 : sources_.size()); ++output) {
      const int64_t end = sources_[output].weight->rows();
      const bool strips =
          groups_[first].count > kFewTokens && all_work >= kLeastStrips * workers_.count() * kStripRows * row_work;
      const int64_t rows =
          round_up<int64_t>(ceil_div(work, row_work), strips ? kStripRows : sources_[output].product.panel_rows);
      for (int64_t row = 0; row < end; row += rows)
        tasks_.push_back({groups_[first], output, row, std::min(row + rows, end)});
    }
  }
}

void GroupedProducts::run() {
  for (const Source& source : sources_) source.weight->begin_use(workers_.pool());
  const int64_t grain = std::clamp<int64_t>(std::ssize(tokens_) / workers_.count(), 1, kTileTokens);
  workers_.for_each(std::ssize(tokens_), grain,
                    [this](int64_t index, int thread) { prepare(index, workers_.own(thread)); });
  workers_.for_each_in_stretches(tasks_.size(),
                                 [this](size_t index, int thread) { compute(tasks_[index], workers_.own(thread)); });
}

std::byte* GroupedProducts::inputs(const Source& source, const Group& group) const {
  return workers_.shared().data<std::byte>() + source.inputs_offset + group.first * source.token_bytes;
}

void GroupedProducts::prepare(int64_t index, float* spare) const {
  const float* x = tokens_[index].input;
  if (form_.input_stride != 1) {
    for (int64_t i = 0; i < length_; ++i) spare[i] = x[i * form_.input_stride];
    x = spare;
  }
  if (form_.norm) {
    normalize(*form_.norm, x, length_, spare);
    x = spare;
  }
  const Group& group = groups_[index];
  for (size_t i = 0; i < sources_.size(); ++i) {
    if (sources_[i].converter != i) continue;
    sources_[i].product.prepare(x, static_cast<int>(index - group.first), {length_, group.count},
                                inputs(sources_[i], group));
  }
}

void GroupedProducts::compute(const Task& task, float* sums) const {
  const int64_t matrix = tokens_[task.group.first].matrix;
  sources_[task.output].weight->request_rows(matrix, task.first_row, task.end_row);
  if (form_.gated) sources_[1].weight->request_rows(matrix, task.first_row, task.end_row);
  for (int64_t row = task.first_row; row < task.end_row; row += kStripRows) {
    const auto rows = static_cast<int>(std::min<int64_t>(kStripRows, task.end_row - row));
    // Returns the bias.
    const auto multiply = [&](const Source& source, float* into) {
      source.weight->multiply(source.product, matrix, row, rows, inputs(source, task.group), task.group.count, into);
      return source.bias ? source.bias + matrix * source.weight->rows() + row : nullptr;
    };
    Epilogue epilogue{.bias = multiply(sources_[task.output], sums), .activation = form_.activation};
    if (form_.gated) epilogue.gated_bias = multiply(sources_[1], sums + kSumsFloats);
    finish_strip(task, row, rows, epilogue, sums);
  }
}

void GroupedProducts::finish_strip(const Task& task, int64_t row, int rows, Epilogue epilogue, float* sums) const {
  const Token* tokens = &tokens_[task.group.first];
  const int64_t stride = form_.output_stride;
  for (int index = 0; index < task.group.count; ++index, sums += kStripRows) {
    if (index + kTokensAhead < task.group.count) {
      const Token& later = tokens[index + kTokensAhead];
      prefetch_floats(later.outputs[task.output] + row * stride, rows);
      if (later.residual) prefetch_floats(later.residual + row, rows);
    }
    epilogue.values = sums;
    if (form_.gated) epilogue.gated = sums + kSumsFloats;
    if (tokens[index].residual) epilogue.residual = tokens[index].residual + row;
    float* y = tokens[index].outputs[task.output] + row * stride;
    apply_epilogue(epilogue, rows, stride == 1 ? y : sums);
    if (stride == 1) continue;
    for (int64_t i = 0; i < rows; ++i) y[i * stride] = sums[i];
  }
}

}  // namespace wayra::cpu
