#include "backends/cpu/linear.h"

#include <algorithm>
#include <vector>

#include "backends/cpu/prefetch.h"
#include "backends/cpu/rows.h"
#include "backends/cpu/weight.h"

namespace wayra::cpu {
namespace {

// Tokens that share one pass over the weights. A piece of their inputs fits a 512 KiB second-level cache.
constexpr int64_t kGroupTokens = 256;
constexpr int64_t kSumsFloats = kGroupTokens * kStripRows;

// Weights times tokens. The upper limit bounds how long one slow thread can keep the rest waiting; below the lower one,
// handing out a task costs a noticeable share of it.
constexpr int64_t kMostTaskWork = 4 << 20;
constexpr int64_t kLeastTaskWork = 32 << 10;

// The tokens' parts of a strip lie pages apart, where the processor's own prefetching does not follow.
constexpr int64_t kTokensAhead = 4;

void prefetch_strip(const float* values) { Prefetcher(values, kStripRows * sizeof(float), 1).step(); }

// One pass converts the tokens' activations. A second multiplies strips of rows, each finished while it is in cache.
class LinearJob final : public Job {
 public:
  LinearJob(const step::Linear& step, Workers& workers)
      : step_(step), workers_(workers), length_(step.input.shape[0]), tokens_(step.input.shape[1]) {
    size_t input_bytes = 0;
    for (const auto& projection : step_.projections) {
      const auto& weight = static_cast<const Weight&>(*projection.weight.buffer);
      Source source{.weight = &weight,
                    .bias = projection.bias ? projection.bias->data<float>() : nullptr,
                    .token_bytes = ceil_div<int64_t>(length_, weight.product().block) * weight.product().input_bytes};
      const auto alike = std::ranges::find(sources_, weight.type(), [](const Source& s) { return s.weight->type(); });
      source.converts = alike == sources_.end();
      source.inputs_offset = source.converts ? input_bytes : alike->inputs_offset;
      if (source.converts) input_bytes += round_up(source.token_bytes * tokens_, kCacheLine);
      sources_.push_back(source);
    }
    workers_.shared().reserve(input_bytes);
    workers_.reserve_own(std::max(length_, 2 * kSumsFloats));
    plan_tasks();
  }

  void run() override {
    workers_.for_each(tokens_, kTileTokens,
                      [this](int64_t token, int thread) { prepare(token, workers_.own(thread)); });
    workers_.pool().for_each(std::ssize(tasks_), [this](int64_t index, int thread) {
      const Task& task = tasks_[index];
      for (int64_t row = task.first_row; row < task.end_row; row += kStripRows) {
        compute_strip(task, row, std::min<int64_t>(kStripRows, task.end_row - row), workers_.own(thread));
      }
    });
  }

 private:
  struct Source {
    const Weight* weight;
    const float* bias;
    size_t token_bytes;
    size_t inputs_offset;  // in shared memory
    bool converts;         // false if it uses the inputs of an earlier weight of its type
  };

  struct Task {
    size_t output;
    int64_t first_token, first_row, end_row;
  };

  bool gated() const { return sources_.size() > step_.outputs.size(); }
  ProductShape group_shape(int64_t first_token) const {
    return {length_, static_cast<int>(std::min(kGroupTokens, tokens_ - first_token))};
  }
  std::byte* group_inputs(const Source& source, int64_t first_token) const {
    return workers_.shared().data<std::byte>() + source.inputs_offset + first_token * source.token_bytes;
  }

  // Tasks shrink towards the end, so that threads stream long stretches of memory and still finish together.
  void plan_tasks() {
    int64_t work_left = 0;
    for (const Source& source : sources_) work_left += source.weight->rows() * length_ * tokens_;
    for (int64_t token = 0; token < tokens_; token += kGroupTokens) {
      const int64_t row_work = length_ * group_shape(token).tokens * (gated() ? 2 : 1);
      for (size_t output = 0; output < step_.outputs.size(); ++output) {
        const Weight& weight = *sources_[output].weight;
        for (int64_t row = 0; row < weight.rows(); row = tasks_.back().end_row) {
          const int64_t share = work_left / workers_.count() / 2;
          const int64_t work = std::clamp(share, kLeastTaskWork, std::max(kMostTaskWork, kStripRows * row_work));
          const int64_t rows = round_up<int64_t>(ceil_div(work, row_work), weight.product().panel_rows);
          tasks_.push_back({output, token, row, std::min(row + rows, weight.rows())});
          work_left -= (tasks_.back().end_row - row) * row_work;
        }
      }
    }
  }

  void prepare(int64_t token, float* spare) const {
    const Operand& input = step_.input;
    const float* x = input.data<float>() + token * input.strides[1];
    if (input.strides[0] != 1) {
      for (int64_t i = 0; i < length_; ++i) spare[i] = x[i * input.strides[0]];
      x = spare;
    }
    if (step_.norm) {
      normalize(*step_.norm, x, length_, spare);
      x = spare;
    }
    const auto within = static_cast<int>(token % kGroupTokens);
    for (const Source& source : sources_) {
      if (!source.converts) continue;
      source.weight->product().prepare(x, within, group_shape(token - within), group_inputs(source, token - within));
    }
  }

  void multiply(const Source& source, int64_t first_token, int64_t row, int64_t rows, float* sums) const {
    const Product& product = source.weight->product();
    product.multiply(source.weight->panel(row), ceil_div(static_cast<int>(rows), product.panel_rows),
                     group_inputs(source, first_token), group_shape(first_token), sums);
  }

  void compute_strip(const Task& task, int64_t row, int64_t rows, float* sums) const {
    const auto bias = [&](const Source& source) { return source.bias ? source.bias + row : nullptr; };
    const Source& source = sources_[task.output];
    multiply(source, task.first_token, row, rows, sums);
    if (gated()) multiply(sources_[1], task.first_token, row, rows, sums + kSumsFloats);

    Epilogue epilogue{.bias = bias(source), .activation = step_.activation};
    if (gated()) epilogue.gated_bias = bias(sources_[1]);
    const Operand& output = step_.outputs[task.output];
    const int64_t end_token = task.first_token + group_shape(task.first_token).tokens;
    for (int64_t token = task.first_token; token < end_token; ++token, sums += kStripRows) {
      epilogue.values = sums;
      if (gated()) epilogue.gated = sums + kSumsFloats;
      if (step_.residual) epilogue.residual = step_.residual->data<float>() + token * output.shape[0] + row;
      float* y = output.data<float>() + token * output.strides[1] + row * output.strides[0];
      if (token + kTokensAhead < end_token) {
        prefetch_strip(y + kTokensAhead * output.strides[1]);
        if (step_.residual) prefetch_strip(epilogue.residual + kTokensAhead * output.shape[0]);
      }
      apply_epilogue(epilogue, rows, output.strides[0] == 1 ? y : sums);
      if (output.strides[0] == 1) continue;
      for (int64_t i = 0; i < rows; ++i) y[i * output.strides[0]] = sums[i];
    }
  }

  step::Linear step_;
  Workers& workers_;
  int64_t length_, tokens_;
  std::vector<Source> sources_;
  std::vector<Task> tasks_;
};

}  // namespace

std::unique_ptr<Job> make_linear(const step::Linear& step, Workers& workers) {
  return std::make_unique<LinearJob>(step, workers);
}

}  // namespace wayra::cpu
