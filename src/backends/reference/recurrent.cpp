#include <cmath>

#include "backends/reference/ops.h"
#include "base/error.h"

namespace wayra::reference {
namespace {

using State = std::vector<Row>;

// Calls advance(state, row) for each row of each sequence, loading and saving states as the last four inputs say.
// Row i of the state in slot s is row place(i, s) of the last input.
template <class Place, class Advance>
void recur(const Inputs& in, const Place& place, const Advance& advance) {
  const Recurrence<Operand> recurrence{in.end()[-4], in.end()[-3], in.end()[-2]};
  const Operand& states = in.back();
  const auto checked = [&](int64_t i, int32_t slot) {
    const RowIndex index = place(i, slot);
    require(index.i2 < states.shape[2] && index.i3 < states.shape[3], "slot {} is outside the states {}", slot,
            states.shape);
    return index;
  };
  for (int64_t sequence = 0; sequence < recurrence.loads.shape[0]; ++sequence) {
    const int32_t load = at<int32_t>(recurrence.loads, sequence);
    State state(states.shape[1], Row(states.shape[0]));
    for (int64_t i = 0; load >= 0 && i < states.shape[1]; ++i) state[i] = read_row(states, checked(i, load));
    const int64_t end = at<int32_t>(recurrence.row_starts, sequence + 1);
    for (int64_t row = at<int32_t>(recurrence.row_starts, sequence); row < end; ++row) {
      advance(state, row);
      const int32_t save = at<int32_t>(recurrence.saves, row);
      for (int64_t i = 0; save >= 0 && i < states.shape[1]; ++i) write_row(states, checked(i, save), state[i]);
    }
  }
}

Row unit_length(Row x, float epsilon) {
  const float factor = 1 / std::sqrt(dot(x, x) + epsilon);
  for (float& value : x) value *= factor;
  return x;
}

// factor * S' x
Row recall(const State& state, const Row& x, float factor) {
  Row result(state[0].size());
  for (size_t i = 0; i < x.size(); ++i) add_scaled(result, factor * x[i], state[i]);
  return result;
}

}  // namespace

void run(op::ShortConvolution /*op*/, const Inputs& in, const Operand& out) {
  const auto place = [](int64_t i, int32_t slot) { return RowIndex{i, slot}; };
  recur(in, place, [&](State& recent, int64_t row) {
    recent.push_back(read_row(in[0], {row}));
    Row y(out.shape[0]);
    for (int64_t tap = 0; tap < in[1].shape[0]; ++tap) {
      for (int64_t channel = 0; channel < out.shape[0]; ++channel)
        y[channel] += recent[tap][channel] * at<float>(in[1], tap, {channel});
    }
    write_row(out, {row}, y);
    recent.erase(recent.begin());
  });
}

void run(op::DeltaRule op, const Inputs& in, const Operand& out) {
  const int64_t heads = out.shape[1];
  const int64_t key_heads = in[0].shape[1];
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t key_head = op.tiled ? head % key_heads : head / (heads / key_heads);
    const auto place = [&](int64_t i, int32_t slot) { return RowIndex{i, head, slot}; };
    recur(in, place, [&](State& state, int64_t row) {
      const Row q = unit_length(read_row(in[0], {key_head, row}), op.epsilon);
      const Row k = unit_length(read_row(in[1], {key_head, row}), op.epsilon);
      const float decay = std::exp(at<float>(in[3], head, {row}));
      for (Row& values : state) {
        for (float& x : values) x *= decay;
      }
      Row surprise = read_row(in[2], {head, row});
      add_scaled(surprise, -1, recall(state, k, 1));
      for (size_t i = 0; i < k.size(); ++i) add_scaled(state[i], k[i] * at<float>(in[4], head, {row}), surprise);
      write_row(out, {head, row}, recall(state, q, 1 / std::sqrt(static_cast<float>(q.size()))));
    });
  }
}

}  // namespace wayra::reference
