#include "backends/cpu/recurrent.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "backends/cpu/delta.h"
#include "backends/cpu/prefetch.h"
#include "backends/cpu/rows.h"
#include "base/error.h"

namespace wayra::cpu {
namespace {

constexpr int64_t kTaskChannels = 512;
constexpr int64_t kRowsAhead = 2;

// An F32 tensor whose rows are dense.
struct Rows {
  float* data;
  int64_t stride1, stride2 = 0;

  static Rows of(const Operand& x) { return {x.data<float>(), x.strides[1], x.strides[2]}; }
  float* operator()(int64_t i1, int64_t i2 = 0) const { return data + i1 * stride1 + i2 * stride2; }
};

// The dense states of one sequence, and its rows. It checks every index that it gives.
class History {
 public:
  History(const Recurrence<Operand>& recurrence, int64_t sequence, const Operand& states, int slot_axis)
      : begin(recurrence.row_starts.data<int32_t>()[sequence]),
        end(recurrence.row_starts.data<int32_t>()[sequence + 1]),
        load_(recurrence.loads.data<int32_t>()[sequence]),
        saves_(recurrence.saves.data<int32_t>()),
        states_(states),
        slot_axis_(slot_axis) {
    require(0 <= begin && begin <= end && end <= recurrence.saves.shape[0], "sequence {} has rows outside its batch",
            sequence);
  }

  // Each is null for no slot.
  const float* loaded(int64_t offset) const { return state(load_, offset); }
  float* saved(int64_t row, int64_t offset) const { return state(saves_[row], offset); }

  const int64_t begin, end;

 private:
  float* state(int64_t slot, int64_t offset) const {
    require(slot < states_.shape[slot_axis_], "slot {} is outside the states {}", slot, states_.shape);
    return slot < 0 ? nullptr : states_.data<float>() + slot * states_.strides[slot_axis_] + offset;
  }

  int64_t load_;
  const int32_t* saves_;
  const Operand& states_;
  int slot_axis_;
};

// A task takes some channels through a whole sequence, so no other reads the part of the state that it overwrites.
void run_convolution(Rows x, const Operand& taps, const Recurrence<Operand>& recurrence, const Operand& states,
                     bool activated, Rows y, Workers& workers) {
  const int64_t count = taps.shape[0];
  const int64_t channels = taps.shape[1];
  const int64_t parts = ceil_div(channels, kTaskChannels);
  workers.reserve_own(2 * count * kTaskChannels);
  workers.pool().for_each(recurrence.loads.shape[0] * parts, [&](int64_t task, int thread) {
    const History history(recurrence, task / parts, states, 2);
    if (history.begin == history.end) return;
    const int64_t first = task % parts * kTaskChannels;
    const int64_t width = std::min(kTaskChannels, channels - first);
    float* by_age = workers.own(thread);
    const float* loaded = history.loaded(first);
    std::vector<const float*> window(count);
    for (int64_t age = 0; age < count; ++age) {
      const float* tap = Rows::of(taps)(first) + age;
      for (int64_t i = 0; i < width; ++i) by_age[age * width + i] = tap[i * taps.strides[1]];
      if (age == 0) continue;
      float* earlier = by_age + (count + age) * width;
      loaded ? std::copy_n(loaded + (age - 1) * channels, width, earlier) : std::fill_n(earlier, width, 0.0F);
      window[age] = earlier;
    }
    for (int64_t row = history.begin; row < history.end; ++row) {
      if (row + kRowsAhead < history.end) {
        prefetch_floats(x(row + kRowsAhead) + first, width);
        prefetch_floats(y(row + kRowsAhead) + first, width);
      }
      std::shift_left(window.begin(), window.end(), 1);
      window.back() = x(row) + first;
      convolve(window, by_age, width, activated, y(row) + first);
      float* saved = history.saved(row, first);
      for (int64_t age = 1; saved && age < count; ++age) std::copy_n(window[age], width, saved + (age - 1) * channels);
    }
  });
}

struct DeltaOperands {
  op::DeltaRule op;
  Rows q, k, v, output;
  int64_t key_heads;
  const Recurrence<Operand>& recurrence;
  const Operand& states;
};

// A task takes one head through a whole sequence. gates(head, row) gives the log of the decay and beta, and
// finish(head, row, output) may change an output while it is in cache.
template <class Gates, class Finish>
void run_delta_rule(const DeltaOperands& in, const Gates& gates, const Finish& finish, Workers& workers) {
  const Shape& shape = in.states.shape;
  const int64_t heads = shape[2];
  workers.reserve_own(DeltaState{shape[1], shape[0]}.floats());
  const int64_t count = in.recurrence.loads.shape[0] * heads;
  // Several heads together where there are enough, so that each can fetch the state of the next.
  const int64_t grain = std::clamp<int64_t>(count / workers.count() / 2, 1, 8);
  workers.for_each(count, grain, [&](int64_t task, int thread) {
    const History history(in.recurrence, task / heads, in.states, 3);
    if (history.begin == history.end) return;
    const int64_t head = task % heads;
    const int64_t key_head = in.op.tiled ? head % in.key_heads : head / (heads / in.key_heads);
    const int64_t floats = shape[0] * shape[1];
    DeltaState state{shape[1], shape[0], in.op.epsilon, workers.own(thread), history.loaded(head * floats)};
    if (!state.dense) std::fill_n(state.memory, state.state_floats(), 0.0F);
    if (state.dense && task % grain == 0) prefetch_floats(state.dense, floats);
    const float* next = state.dense && (task + 1) % grain != 0 ? state.dense + floats : nullptr;
    std::array<DeltaToken, kDeltaTokens> tokens;
    int64_t first = history.begin;
    for (int64_t row = first; row < history.end; ++row) {
      const auto [log_decay, beta] = gates(head, row);
      tokens[row - first] = {in.q(key_head, row), in.k(key_head, row), in.v(head, row), log_decay, beta,
                             in.output(head, row)};
      float* saved = history.saved(row, head * floats);
      if (!saved && row + 1 < std::min(first + kDeltaTokens, history.end)) continue;
      advance_state(state, std::span(tokens).first(row + 1 - first), saved, std::exchange(next, nullptr));
      for (; first <= row; ++first) finish(head, first, in.output(head, first));
    }
  });
}

void run_plain_delta_rule(const step::Plain& step, Workers& workers) {
  const std::vector<Operand>& in = step.inputs;
  const auto gates = [&](int64_t head, int64_t row) {
    return std::pair(Rows::of(in[3])(row)[head], Rows::of(in[4])(row)[head]);
  };
  run_delta_rule(
      {std::get<op::DeltaRule>(step.op),
       Rows::of(in[0]),
       Rows::of(in[1]),
       Rows::of(in[2]),
       Rows::of(step.output),
       in[0].shape[1],
       {in[5], in[6], in[7]},
       in[8]},
      gates, [](int64_t /*head*/, int64_t /*row*/, float* /*output*/) {}, workers);
}

float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

void run_delta_net(const step::DeltaNet& step, Workers& workers) {
  const int64_t channels = step.mixed.shape[0];
  const int64_t value_size = step.states.shape[0];
  const int64_t key_size = step.states.shape[1];
  const int64_t key_channels = (channels - value_size * step.states.shape[2]) / 2;
  // A cache line between rows keeps those of one head out of each other's cache sets.
  const int64_t stride = channels + kCacheLine / sizeof(float);
  workers.staged().reserve(step.mixed.shape[1] * stride * sizeof(float));
  auto* mixed = workers.staged().data<float>();
  run_convolution(Rows::of(step.mixed), step.taps, step.recurrence, step.convolution_states, true, {mixed, stride},
                  workers);

  const auto gates = [&](int64_t head, int64_t row) {
    const float decay = Rows::of(step.decay)(row)[head] + step.decay_bias.data<float>()[head];
    return std::pair(step.decay_rate.data<float>()[head] * softplus(decay),
                     1 / (1 + std::exp(-Rows::of(step.beta)(row)[head])));
  };
  const auto finish = [&](int64_t head, int64_t row, float* y) {
    normalize(step.norm, y, value_size, y);
    apply_epilogue({.values = Rows::of(step.gate)(head, row), .activation = op::Unary::Kind::silu, .gated = y},
                   value_size, y);
  };
  run_delta_rule({step.op,
                  {mixed, key_size, stride},
                  {mixed + key_channels, key_size, stride},
                  {mixed + 2 * key_channels, value_size, stride},
                  Rows::of(step.output),
                  key_channels / key_size,
                  step.recurrence,
                  step.states},
                 gates, finish, workers);
}

}  // namespace

std::unique_ptr<Job> make_delta_net(const step::DeltaNet& step, Workers& workers) {
  return make_job([step, &workers] { run_delta_net(step, workers); });
}

std::unique_ptr<Job> make_recurrent_op(const step::Plain& step, Workers& workers) {
  if (!is_recurrent(step.op) || !std::ranges::all_of(step.inputs, has_dense_rows) || !has_dense_rows(step.output) ||
      !step.inputs.back().is_dense()) {
    return nullptr;
  }
  if (std::holds_alternative<op::DeltaRule>(step.op)) {
    return make_job([step, &workers] { run_plain_delta_rule(step, workers); });
  }
  return make_job([step, &workers] {
    const std::vector<Operand>& in = step.inputs;
    run_convolution(Rows::of(in[0]), in[1], {in[2], in[3], in[4]}, in[5], false, Rows::of(step.output), workers);
  });
}

}  // namespace wayra::cpu
