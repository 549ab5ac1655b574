#include "ops/benchmarks.h"

#include "ops/forms.h"

namespace wayra::harness {
namespace {

constexpr int64_t kSide = 8192;
constexpr float kEpsilon = 1e-5F;

using Function = Tensor (*)(const Tensor&);

Tensor duplicate(const Tensor& x) { return cast(x, x.type); }
Tensor rms(const Tensor& x) { return rms_norm(x, kEpsilon); }
Tensor centered(const Tensor& x) { return norm(x, kEpsilon); }
Tensor half_of_each_row(const Tensor& x) { return slice(x, 0, 0, x.shape[0] / 2); }

Benchmark mapping(const char* op, const char* note, Type type, const Shape& shape, Function function) {
  return {op, fmt::format("{} {}{}", type, shape, note),
          [=](Case& c) { return function(c.repeating_noise(type, shape)); }};
}

// 0 to count - 1, in an order that jumps about. `count` is a power of two.
std::vector<int32_t> scattered(int64_t count) {
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(i * 7919 % count);
  return ids;
}

std::vector<Benchmark> baseline_rows(int64_t shrink) {
  const Shape square{kSide, kSide / shrink};
  std::vector<Benchmark> rows{
      mapping("CPY", " transposed", Type::I32, square,
              [](const Tensor& x) { return duplicate(permute(x, {1, 0, 2, 3})); }),
      mapping("CPY", " half rows", Type::I32, square, [](const Tensor& x) { return duplicate(half_of_each_row(x)); }),
      mapping("CPY", " outer axes swapped", Type::I32, {128, 64, kSide / shrink},
              [](const Tensor& x) { return duplicate(permute(x, {0, 2, 1, 3})); }),
      mapping("CUMSUM", "", Type::F32, square, cumsum),
      mapping("CUMSUM", "", Type::F32, {(1 << 24) / shrink, 4}, cumsum),
      mapping("CUMSUM", "", Type::F32, {64, (1 << 20) / shrink}, cumsum),
      mapping("RMS_NORM", " half rows", Type::F32, square, [](const Tensor& x) { return rms(half_of_each_row(x)); }),
      mapping("NORM", " half rows", Type::F32, square, [](const Tensor& x) { return centered(half_of_each_row(x)); }),
      mapping("RMS_NORM", " half rows", Type::F32, {256, (1 << 18) / shrink},
              [](const Tensor& x) { return rms(half_of_each_row(x)); }),
  };
  for (Benchmark& row : rows) row.name += ", baseline";
  return rows;
}

std::vector<Benchmark> general_rows(int64_t shrink) {
  const Shape square{kSide, kSide / shrink};
  const Shape narrow{128, (1 << 19) / shrink};
  const Shape heads{128, 32, 2 * kSide / shrink};
  const auto noise = [](Case& c, const Shape& shape) { return c.repeating_noise(Type::F32, shape); };
  return {
      mapping("CPY", " to F16", Type::F32, square, [](const Tensor& x) { return cast(x, Type::F16); }),
      mapping("CPY", " to Q8_0", Type::F32, square, [](const Tensor& x) { return cast(x, Type::Q8_0); }),
      mapping("CPY", " to F32", Type::Q8_0, square, [](const Tensor& x) { return cast(x, Type::F32); }),
      mapping("CPY", " transposed", Type::F16, square,
              [](const Tensor& x) { return duplicate(permute(x, {1, 0, 2, 3})); }),
      {"FILL", fmt::format("F32 {}", square), [=](Case& c) { return fill(c.graph(), Type::F32, square, 1); }},
      {"REPEAT", fmt::format("a row to F32 {}", square), [=](Case& c) { return repeat(c.random(kSide), square); }},
      {"GET_ROWS", fmt::format("F32 {}", square),
       [=](Case& c) { return get_rows(noise(c, square), c.integers(scattered(square[1]))); }},
      {"SET_ROWS", fmt::format("F16 {}", square),
       [=](Case& c) {
         return set_rows(c.zeros(Type::F16, square), noise(c, square), c.integers(scattered(square[1])));
       }},
      {"ADD", fmt::format("F32 {}", square), [=](Case& c) { return noise(c, square) + noise(c, square); }},
      {"MUL", fmt::format("F16 {} by a row", square),
       [=](Case& c) { return c.repeating_noise(Type::F16, square) * c.random(kSide); }},
      mapping("SILU", "", Type::F32, square, silu),
      mapping("GELU", "", Type::BF16, square, gelu),
      mapping("SCALE", "", Type::F32, square, [](const Tensor& x) { return scale(x, 2); }),
      mapping("TRI", "", Type::F32, square, [](const Tensor& x) { return tri(x, {-kSide, kSide / 2}); }),
      mapping("L2_NORM", "", Type::F32, narrow, [](const Tensor& x) { return l2_norm(x, kEpsilon); }),
      mapping("SUM_ROWS", "", Type::F32, square, sum_rows),
      mapping("SUM_ROWS", "", Type::F32, square.elements(), sum_rows),
      mapping("MEAN", "", Type::F32, narrow, mean),
      mapping("ARGMAX", "", Type::F32, {1 << 17, 512 / shrink}, argmax),
      mapping("SOFT_MAX", "", Type::F32, square, [](const Tensor& x) { return softmax(x); }),
      mapping("SOFT_MAX", "", Type::F32, narrow, [](const Tensor& x) { return softmax(x); }),
      mapping("ARGSORT", "", Type::F32, {1024, 4096 / shrink}, [](const Tensor& x) { return argsort(x, false); }),
      mapping("TOP_K", " 8", Type::F32, {128, 65536 / shrink}, [](const Tensor& x) { return top_k(x, 8); }),
      {"ROPE", fmt::format("F32 {}", heads),
       [=](Case& c) {
         return rope(noise(c, heads), c.integers(scattered(heads[2])), c.random(64, 0.1F, 0.4F),
                     {op::Rope::Pairing::halves, 1});
       }},
      {"SOLVE_TRI", fmt::format("{} of [64, 64]", 1024 / shrink),
       [=](Case& c) {
         const Shape shape{64, 64, 1024 / shrink};
         return solve_tri(c.random(shape, 0.1F, 1), noise(c, shape));
       }},
  };
}

void add_products(std::vector<Benchmark>& rows, int64_t shrink) {
  constexpr int64_t kLength = 4096;
  for (const Type type : {Type::F16, Type::Q8_0, Type::Q4_K, Type::Q6_K}) {
    for (const Batch batch : {Batch{Phase::decode, 1}, {Phase::decode, 8}, {Phase::prefill, 512}}) {
      const int64_t n = (batch.phase == Phase::decode ? 65536 : 14336) / shrink;
      rows.push_back({"MUL_MAT", fmt::format("{} weight [{}, {}], {} rows", type, kLength, n, batch.tokens),
                      [=](Case& c) { return matmul(c.weight(type, kLength, n), c.random({kLength, batch.tokens})); },
                      batch.phase, 2.0 * kLength * static_cast<double>(n) * batch.tokens});
    }
  }
  const Shape stack{512, 512, 256 / shrink};
  rows.push_back(
      {"MUL_MAT", fmt::format("F32 {} by the same", stack),
       [=](Case& c) { return matmul(c.repeating_noise(Type::F32, stack), c.repeating_noise(Type::F32, stack)); },
       Phase::prefill, 2.0 * 512 * static_cast<double>(stack.elements())});
  const ExpertsForm form{.up = Type::Q4_K,
                         .down = Type::Q4_K,
                         .width = 2048,
                         .hidden = 768,
                         .experts = std::max<int64_t>(128 / shrink, 8),
                         .used = 8};
  for (const Batch batch : {Batch{Phase::decode, 1}, {Phase::prefill, 512}}) {
    const Shape read{form.width, 3 * form.hidden, batch.tokens == 1 ? form.used : form.experts};
    rows.push_back({"MUL_MAT_ID", fmt::format("8 of {} Q4_K experts 2048->768, {} tokens", form.experts, batch.tokens),
                    [=](Case& c) { return form.apply(c, c.random({form.width, batch.tokens})); }, batch.phase,
                    2.0 * static_cast<double>(read[0] * read[1] * form.used * batch.tokens),
                    static_cast<double>(byte_size(form.up, read))});
  }
}

void add_mixers(std::vector<Benchmark>& rows, int64_t shrink) {
  for (const Type cache : {Type::F16, Type::Q8_0}) {
    for (const Batch batch : {Batch{Phase::decode, 1}, {Phase::prefill, 512}}) {
      const auto cached = static_cast<int>((batch.tokens == 1 ? 32768 : 4096) / shrink);
      const AttentionForm form{.sequences = {{cached, batch.tokens}}, .heads = 32, .cache_heads = 8, .cache = cache};
      rows.push_back({"FLASH_ATTN_EXT",
                      fmt::format("{} cache, 32/8 heads of 128, {}+{} tokens", cache, cached, batch.tokens),
                      [=](Case& c) {
                        const Tensor kv = c.random({1024, batch.tokens});
                        return form.apply(c, c.random({4096, batch.tokens}), kv, kv, kExact);
                      },
                      batch.phase, 4.0 * 4096 * batch.tokens * (cached + batch.tokens / 2.0),
                      2.0 * static_cast<double>(byte_size(cache, {1024, cached + batch.tokens}))});
    }
  }
  const DeltaNetForm net{128, 128, 16, 32, false};
  const auto add_net = [&](Phase phase, const RecurrenceForm& batch) {
    const auto state = static_cast<double>(net.key_size * net.value_size * net.heads);
    const auto tokens = static_cast<double>(batch.tokens());
    const double floats =
        2 * state * static_cast<double>(batch.lengths.size()) + tokens * static_cast<double>(net.input_width() + 4096);
    rows.push_back({"GATED_DELTA_NET",
                    fmt::format("{}, {} x {} tokens", net.describe(), batch.lengths.size(), batch.lengths[0]),
                    [=](Case& c) { return net.apply(c, c.random({net.input_width(), batch.tokens()}), batch); }, phase,
                    7 * state * tokens, sizeof(float) * floats});
  };
  add_net(Phase::decode, {{1}});
  add_net(Phase::decode, {std::vector(std::max<int64_t>(32 / shrink, 2), 1)});
  add_net(Phase::prefill, {{static_cast<int>(2048 / shrink)}});
}

}  // namespace

Benchmark plain_copy(int64_t shrink) { return mapping("CPY", " dense", Type::I32, {kSide, kSide / shrink}, duplicate); }

std::vector<Benchmark> all_benchmarks(int64_t shrink) {
  std::vector<Benchmark> rows = baseline_rows(shrink);
  rows.insert(rows.begin(), plain_copy(shrink));
  for (Benchmark& row : general_rows(shrink)) rows.push_back(std::move(row));
  add_products(rows, shrink);
  add_mixers(rows, shrink);
  return rows;
}

}  // namespace wayra::harness
