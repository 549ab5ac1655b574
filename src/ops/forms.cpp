#include "ops/forms.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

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

  Paging(Case& c, const std::vector<AttentionForm::Sequence>& sequences, int window) {
    int needed = 0;
    for (const auto& sequence : sequences) needed += ceil_div(sequence.cached + sequence.added, kPageTokens);
    pages.resize(needed + 2);
    std::iota(pages.begin(), pages.end(), 0);
    for (size_t i = 1; i < pages.size(); ++i) std::swap(pages[i], pages[c.below(static_cast<uint32_t>(i) + 1)]);

    int first_page = 1;
    for (const auto& sequence : sequences) {
      const int length = sequence.cached + sequence.added;
      const int oldest = window == 0 ? 0 : std::max(sequence.cached - window + 1, 0);
      for (int position = oldest / kPageTokens * kPageTokens; position < length; ++position) {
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

Tensor make_cache(Case& c, Type type, const Shape& heads, const Paging& paging, float spread, float mean) {
  const Shape shape{heads[0], kPageTokens, heads[1], std::ssize(paging.pages)};
  std::vector<float> values(shape.elements(), NAN);
  for (const int32_t slot : paging.cached_slots) {
    for (int64_t head = 0; head < shape[2]; ++head) {
      const int64_t row = (slot / kPageTokens * shape[2] + head) * kPageTokens + slot % kPageTokens;
      std::ranges::copy(c.noise(shape[0], spread, mean), &values[row * shape[0]]);
    }
  }
  return c.floats(shape, values, type);
}

Tensor rope_frequencies(Case& c, int pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(pairs));
  return c.floats(pairs, frequencies);
}

// The ids and weights of each token's experts.
std::pair<Tensor, Tensor> route(Case& c, const ExpertsForm& form, const Tensor& x) {
  const Shape shape{form.used, x.shape[1]};
  if (form.routing == ExpertsForm::Routing::given) {
    std::vector<int32_t> ids(shape.elements());
    for (size_t i = 0; i < ids.size(); ++i) {
      ids[i] = static_cast<int32_t>((i % form.used == 0 ? c.below(UINT32_MAX) : ids[i - 1] + 1) % form.experts);
    }
    return {c.integers(shape, ids), c.random(shape, 0.1F, 0.5F)};
  }
  const bool lopsided = form.routing == ExpertsForm::Routing::lopsided;
  Tensor logits = matmul(c.weight(lopsided ? form.up : Type::F32, form.width, form.experts), x);
  std::vector<float> bias = c.noise(form.experts, 0.3F);
  if (lopsided) std::fill(bias.end() - form.used, bias.end(), 20);
  if (lopsided || form.bias) logits = logits + c.floats(form.experts, bias);
  const Tensor ids = top_k(logits, form.used);
  const auto chosen = [&](const Tensor& all) {
    return reshape(get_rows(reshape(all, {1, form.experts, shape[1]}), ids), shape);
  };
  if (form.routing == ExpertsForm::Routing::among_all) return {ids, chosen(softmax(logits))};
  const Tensor weights = softmax(chosen(logits));
  if (form.routing != ExpertsForm::Routing::rescaled) return {ids, weights};
  const Tensor scaled = scale(weights, 2.5F);
  return {ids, scaled * reshape(get_rows(c.random({1, form.experts}, 0.3F, 1), reshape(ids, shape.elements())), shape)};
}

int32_t own_slot(size_t sequence, size_t sequences) { return static_cast<int32_t>(sequences - sequence); }
bool starts_afresh(size_t sequence) { return sequence % 3 == 1; }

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
  if (value_size != 0) text += fmt::format(", values of {}{}", value_size, values_in_keys ? " in the keys" : "");
  if (value_cache) text += fmt::format(", {} values", *value_cache);
  if (sinks) text += ", sinks";
  if (soft_cap != 0) text += fmt::format(", cap {}", soft_cap);
  if (!causal) text += ", both ways";
  if (value_norm) text += ", value norm";
  if (borrower) text += ", borrowed";
  if (latent) text += ", latent";
  text += ", cached+added tokens";
  if (sequences.size() > 8) return text + fmt::format(" of {} sequences", sequences.size());
  for (const Sequence& sequence : sequences) text += fmt::format(" {}+{}", sequence.cached, sequence.added);
  return text;
}

// A quantized cache also turns a key's last bit into a whole step, now and then.
double AttentionForm::tolerance() const {
  const auto of = [](Type type) { return tolerance_for(type) * (is_quantized(type) ? 1.5 : 1); };
  return std::max(of(cache), of(value_cache.value_or(cache)));
}

int64_t AttentionForm::tokens() const {
  int64_t total = 0;
  for (const Sequence& sequence : sequences) total += sequence.added;
  return total;
}

Tensor AttentionForm::apply(Case& c, const Tensor& q, const Tensor& k, const Tensor& v, double cache_tolerance) const {
  const Paging paging(c, sequences, window);
  const Tensor keys = make_cache(c, cache, {head_size, cache_heads}, paging, 1, 0);
  const Tensor values = values_in_keys ? slice(keys, 0, 0, value_length())
                                       : make_cache(c, value_cache.value_or(cache), {value_length(), cache_heads},
                                                    paging, cached_values_spread, cached_values_mean);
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
  const auto join = [&](const Tensor& first, const Tensor& x) {
    const Tensor joined = c.graph().temporary(Type::F32, split(x).shape);
    const auto rest = [&](const Tensor& whole) { return slice(whole, 0, value_size, head_size - value_size); };
    c.graph().add(op::Copy{}, {first}, slice(joined, 0, 0, value_size));
    c.graph().add(rotation, {rest(split(x)), batch.positions, frequencies}, rest(joined));
    return joined;
  };
  const Tensor queries =
      latent ? join(reshape(slice(q, 0, 0, value_length() * heads), {value_size, heads, tokens()}), q) : prepare(q);
  const auto value_heads = [&] { return reshape(v, {value_length(), cache_heads, tokens()}); };
  cache_append(keys, latent ? join(scaled_norm(c, value_heads(), Prologue::rms), k) : prepare(k), slots);
  c.check("key cache", keys, std::max(cache_tolerance, rounding_of(keys.type)));
  if (!values_in_keys) {
    cache_append(values, value_norm ? rms_norm(value_heads(), kEpsilon) : value_heads(), slots);
    c.check("value cache", values, std::max(cache_tolerance, rounding_of(values.type)));
  }
  const op::Attention op{1 / std::sqrt(static_cast<float>(head_size)), window, causal, soft_cap};
  const Tensor result =
      attention(queries, keys, values, batch, op, sinks ? std::optional(c.random(heads, 2, 3)) : std::nullopt);
  if (!borrower) return result;
  // So many steps lie between the two that the caches have settled.
  Tensor later = reshape(result, {int64_t{head_size} * heads, tokens()});
  for (int i = 0; i < 10; ++i)
    later = later + matmul(c.weight(Type::F16, later.shape[0], later.shape[0]), scale(later, 0.1F));
  return attention(prepare(later), keys, values, batch, op);
}

std::string ExpertsForm::describe() const {
  constexpr std::array kRoutings{"routed", "lopsided", "given", "among all", "rescaled"};
  return fmt::format("experts {}+{} {}->{}, {} of {} {}, {}{}{}{}", up, down, width, hidden, used, experts,
                     kRoutings[static_cast<size_t>(routing)], gating ? op_name(op::Unary{*gating}) : "clamped",
                     prologue == Prologue::none ? "" : ", norm", bias ? ", bias" : "", residual ? ", residual" : "");
}

double ExpertsForm::tolerance() const { return 2.5 * std::max(tolerance_for(up), tolerance_for(down)); }

Tensor ExpertsForm::apply(Case& c, const Tensor& x) const {
  const int64_t tokens = x.shape[1];
  const Tensor input = scaled_norm(c, x, prologue);
  const std::pair<Tensor, Tensor> choice =
      route(c, *this, routing >= Routing::among_all ? scaled_norm(c, x, prologue) : input);
  const Tensor& ids = choice.first;
  const auto project = [&](Type type, int64_t n, const Tensor& rows, float bias_size) {
    const Tensor y = expert_matmul(c.weight(type, {rows.shape[0], n, experts}), rows, ids);
    return bias ? y + reshape(get_rows(c.random({n, experts}, bias_size), reshape(ids, used * tokens)), y.shape) : y;
  };
  const Tensor rows = reshape(input, {width, 1, tokens});
  const float bias_size = gating ? 0.5F : 4;  // the second reaches the clamps
  const Tensor gate = project(up, hidden, rows, bias_size);
  const Tensor lifted = project(up, hidden, rows, bias_size);
  const Tensor joined =
      gating ? unary({*gating}, gate) * lifted : binary(op::Binary::Kind::clamped_swiglu, gate, lifted);
  const Tensor weighed = project(down, width, joined, 0.2F) * reshape(choice.second, {1, used, tokens});
  const Tensor sum = reshape(sum_rows(permute(weighed, {1, 0, 2, 3})), x.shape);
  return residual ? c.random(x.shape, 0.05F) + sum : sum;
}

std::string RecurrenceForm::describe() const {
  constexpr std::array kSavings{"in place", "elsewhere", "at every row", "never"};
  return fmt::format("tokens {}, saved {}", fmt::join(lengths, "+"), kSavings[static_cast<size_t>(saving)]);
}

int64_t RecurrenceForm::tokens() const { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }

Recurrence<Tensor> RecurrenceForm::indices(Case& c) const {
  std::vector<int32_t> row_starts{0};
  std::vector<int32_t> loads;
  std::vector<int32_t> saves;
  auto spare = static_cast<int32_t>(lengths.size());
  for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    const int32_t own = own_slot(sequence, lengths.size());
    row_starts.push_back(row_starts.back() + lengths[sequence]);
    loads.push_back(starts_afresh(sequence) ? -1 : own);
    // As under speculation, where the first row takes the slot that was loaded.
    for (int row = 0; saving == Saving::every_row && row < lengths[sequence]; ++row)
      saves.push_back(row == 0 ? own : ++spare);
    saves.resize(row_starts.back(), -1);
    if (saving == Saving::in_place) saves.back() = own;
    if (saving == Saving::elsewhere) saves.back() = ++spare;
  }
  return {c.integers(row_starts), c.integers(loads), c.integers(saves)};
}

Tensor RecurrenceForm::states(Case& c, Shape shape, int slot_axis, const View& view) const {
  const int64_t size = shape.elements();
  shape[slot_axis] = 1 + std::ssize(lengths) + (saving == Saving::every_row ? tokens() : std::ssize(lengths));
  std::vector<float> values(shape.elements(), NAN);
  for (size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    if (!starts_afresh(sequence))
      std::ranges::copy(c.noise(size, 0.3F), &values[own_slot(sequence, lengths.size()) * size]);
  }
  return c.floats(shape, values, Type::F32, view);
}

std::string DeltaNetForm::describe() const {
  return fmt::format("{}/{} {}heads of {}x{}", heads, key_heads, tiled ? "tiled " : "", key_size, value_size);
}

Tensor DeltaNetForm::apply(Case& c, const Tensor& x, const RecurrenceForm& batch) const {
  constexpr int64_t kTaps = 4;
  const int64_t tokens = x.shape[1];
  const int64_t channels = 2 * key_size * key_heads + value_size * heads;
  const auto part = [&](const Tensor& whole, int64_t first, int64_t size, int64_t count) {
    return reshape(slice(whole, 0, first, size * count), {size, count, tokens});
  };
  const Recurrence<Tensor> recurrence = batch.indices(c);
  const Tensor recent = batch.states(c, {channels, kTaps - 1}, 2);
  const Tensor states = batch.states(c, {value_size, key_size, heads}, 3);
  const Tensor mixed =
      silu(short_convolution(slice(x, 0, 0, channels), c.random({kTaps, channels}, 0.5F), recurrence, recent));
  const Tensor q = part(mixed, 0, key_size, key_heads);
  const Tensor k = part(mixed, key_size * key_heads, key_size, key_heads);
  const Tensor v = part(mixed, 2 * key_size * key_heads, value_size, heads);

  // From nearly no decay to so much that its product over a chunk underflows.
  std::vector<float> rates(heads);
  for (int64_t head = 0; head < heads; ++head) rates[head] = std::array{-0.01F, -5.0F, -0.2F}[head % 3];
  const Tensor softened = softplus(slice(x, 0, input_width() - 2 * heads, heads) + c.random(heads));
  const Tensor log_decay = softened * c.floats(heads, rates);
  const Tensor beta = sigmoid(slice(x, 0, input_width() - heads, heads));
  const Tensor y = delta_rule(q, k, v, log_decay, beta, recurrence, states, {1e-6F, tiled});
  c.check("convolution states", recent, kExact);
  c.check("states", states, kTolerance);
  const Tensor normed = scaled_norm(c, y, Prologue::rms);
  return normed * silu(part(x, channels, value_size, heads));
}

}  // namespace wayra::harness
