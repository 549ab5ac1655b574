#include "backends/forms.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/backend_test.h"
#include "base/portable.h"

namespace wayra::harness {
namespace {

constexpr float kEpsilon = 1e-5F;

Tensor scaled_norm(Case& c, const Tensor& x, Prologue prologue) {
  if (prologue == Prologue::none) return x;
  const Tensor normed = prologue == Prologue::rms ? rms_norm(x, kEpsilon) : norm(x, kEpsilon);
  const Tensor scaled = normed * c.random(x.shape[0], 0.2F, 1);
  return prologue == Prologue::rms ? scaled : scaled + c.random(x.shape[0], 0.3F);
}

// Where the tokens of a batch lie in a cache with spare pages.
struct Paging {
  std::vector<int32_t> positions, slots, row_starts{0}, page_starts, pages;
  std::vector<int32_t> cached_slots;

  Paging(Case& c, const std::vector<AttentionForm::Sequence>& sequences) {
    int needed = 0;
    for (const auto& sequence : sequences) needed += ceil_div(sequence.cached + sequence.added, kPageTokens);
    pages.resize(needed + 2);
    std::iota(pages.begin(), pages.end(), 0);
    for (size_t i = 1; i < pages.size(); ++i) std::swap(pages[i], pages[c.below(static_cast<uint32_t>(i) + 1)]);

    int first_page = 1;
    for (const auto& sequence : sequences) {
      const int length = sequence.cached + sequence.added;
      for (int position = 0; position < length; ++position) {
        const int32_t slot = pages[first_page + position / kPageTokens] * kPageTokens + position % kPageTokens;
        (position < sequence.cached ? cached_slots : slots).push_back(slot);
        if (position >= sequence.cached) positions.push_back(position);
      }
      row_starts.push_back(row_starts.back() + sequence.added);
      page_starts.push_back(first_page);
      first_page += ceil_div(length, kPageTokens);
    }
  }
};

Tensor make_cache(Case& c, const AttentionForm& form, const Paging& paging, float spread, float mean) {
  const Shape shape{form.head_size, kPageTokens, form.cache_heads, std::ssize(paging.pages)};
  std::vector<float> values(shape.elements(), NAN);
  for (const int32_t slot : paging.cached_slots) {
    for (int64_t head = 0; head < shape[2]; ++head) {
      const int64_t row = (slot / kPageTokens * shape[2] + head) * kPageTokens + slot % kPageTokens;
      std::ranges::copy(c.noise(shape[0], spread, mean), &values[row * shape[0]]);
    }
  }
  return c.floats(shape, values, form.cache);
}

Tensor rope_frequencies(Case& c, int pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(pairs));
  return c.floats(pairs, frequencies);
}

}  // namespace

std::string LinearForm::describe() const {
  constexpr std::array kPrologues{"no norm", "rms norm", "centered norm"};
  constexpr std::array kEpilogues{"",       ", gelu",       ", erf gelu",   ", tanh",
                                  ", silu", ", gated silu", ", gated gelu", ", residual"};
  std::string text = kPrologues[static_cast<size_t>(prologue)];
  for (const Matrix& matrix : matrices) text += fmt::format(", {} n={}", matrix.type, matrix.n);
  return text + (bias ? ", bias" : "") + kEpilogues[static_cast<size_t>(epilogue)];
}

double LinearForm::tolerance() const {
  double loosest = 0;
  for (const Matrix& matrix : matrices) loosest = std::max(loosest, tolerance_for(matrix.type));
  return epilogue == Epilogue::none || epilogue == Epilogue::residual ? loosest : 2 * loosest;
}

std::vector<Tensor> LinearForm::apply(Case& c, const Tensor& x, const Tensor* residual) const {
  const Tensor input = scaled_norm(c, x, prologue);
  std::vector<Tensor> y;
  for (const Matrix& matrix : matrices) {
    const Tensor product = matmul(c.weight(matrix.type, x.shape[0], matrix.n), input);
    y.push_back(bias ? product + c.random(matrix.n, 0.5F) : product);
  }
  switch (epilogue) {
    case Epilogue::none:
      break;
    case Epilogue::gelu:
      return {gelu(y[0])};
    case Epilogue::gelu_erf:
      return {gelu_erf(y[0])};
    case Epilogue::tanh:
      return {tanh(y[0])};
    case Epilogue::silu:
      return {silu(y[0])};
    case Epilogue::gated_silu:
      return {silu(y[0]) * y[1]};
    case Epilogue::gated_gelu:
      return {gelu(y[0]) * y[1]};
    case Epilogue::residual:
      return {(residual != nullptr ? *residual : c.random(y[0].shape, 0.5F)) + y[0]};
  }
  return y;
}

std::string AttentionForm::describe() const {
  std::string text = fmt::format("{} cache, {}/{} heads of {}", cache, heads, cache_heads, head_size);
  if (rope_pairs != 0) text += pairing == op::Rope::Pairing::adjacent ? ", adjacent rope" : ", halves rope";
  if (rope_pairs > 0) text += fmt::format(" of {} pairs", rope_pairs);
  if (head_norms) text += ", head norms";
  if (window != 0) text += fmt::format(", window {}", window);
  if (!causal) text += ", both ways";
  text += ", cached+added tokens";
  for (const Sequence& sequence : sequences) text += fmt::format(" {}+{}", sequence.cached, sequence.added);
  return text;
}

int64_t AttentionForm::tokens() const {
  int64_t total = 0;
  for (const Sequence& sequence : sequences) total += sequence.added;
  return total;
}

Tensor AttentionForm::apply(Case& c, const Tensor& q, const Tensor& k, const Tensor& v, double cache_tolerance) const {
  const Paging paging(c, sequences);
  const Tensor keys = make_cache(c, *this, paging, 1, 0);
  const Tensor values = make_cache(c, *this, paging, cached_values_spread, cached_values_mean);
  const Tensor slots = c.integers(paging.slots);
  const Sequences<Tensor> batch{c.integers(paging.positions), c.integers(paging.row_starts),
                                c.integers(paging.page_starts), c.integers(paging.pages)};
  const Tensor frequencies = rope_frequencies(c, rope_pairs > 0 ? rope_pairs : head_size / 2);
  const op::Rope rotation{pairing, pairing == op::Rope::Pairing::halves ? 1.1F : 1};

  const auto split = [&](const Tensor& x) { return reshape(x, {head_size, x.shape[0] / head_size, tokens()}); };
  const auto prepare = [&](const Tensor& x) {
    const Tensor normed = scaled_norm(c, split(x), head_norms ? Prologue::rms : Prologue::none);
    return rope_pairs == 0 ? normed : rope(normed, batch.positions, frequencies, rotation);
  };
  const Tensor queries = prepare(q);
  c.check("key cache", cache_append(keys, prepare(k), slots), cache_tolerance);
  c.check("value cache", cache_append(values, split(v), slots), cache_tolerance);
  return attention(queries, keys, values, batch, {1 / std::sqrt(static_cast<float>(head_size)), window, causal});
}

}  // namespace wayra::harness
