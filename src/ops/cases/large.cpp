// Tensors beyond 2^31 bytes or elements. The device makes them from small patterns and hands back small parts, so that
// the reference need only run a small twin.

#include <numeric>

#include "ops/catalog.h"
#include "quant/convert.h"

namespace wayra::harness {
namespace {

using Function = Tensor (*)(const Tensor&);

// Prime extents, so that no index that wraps around lands on an equal value.
constexpr Shape kPattern{257, 131};
constexpr Shape kBeyondElements{257 * 181, 131 * 353};  // 2^31 elements and some rows
constexpr Shape kBeyondBytes{257 * 91, 131 * 177};      // 2^29 elements and some rows

Tensor transpose(const Tensor& x) { return permute(x, {1, 0, 2, 3}); }

// `function` treats each row on its own, so its result repeats as the pattern does. Row sums cover every element.
Build on_pattern(Function function, Type type, const Shape& shape, bool transposed, int64_t rows, double tolerance) {
  return [=](Case& c) {
    const Shape whole{shape[0], rows};
    const Tensor pattern =
        type == Type::I32 ? c.random(type, kPattern) : c.floats(kPattern, c.whole_numbers(kPattern.elements()), type);
    const Tensor y =
        function(transposed ? transpose(repeat(transpose(pattern), {rows, shape[0]})) : repeat(pattern, whole));
    c.check("first rows", cast(slice(y, 1, 0, 4), y.type), tolerance);
    c.check("last rows", cast(slice(y, 1, rows - 4, 4), y.type), tolerance);
    if (is_float(y.type)) c.check("row sums", repeat(transpose(sum_rows(y)), shape[1]), tolerance);
  };
}

void add_rows(Catalog& cases, const char* op, Function function, Type type, bool transposed, double tolerance) {
  const Shape shape = type == Type::F16 ? kBeyondElements : kBeyondBytes;
  const std::string name = fmt::format("large {} {}{}", type, shape, transposed ? " transposed" : "");
  cases.add(op, name, on_pattern(function, type, shape, transposed, shape[1], tolerance)).twin =
      on_pattern(function, type, shape, transposed, kPattern[1], tolerance);
}

Build last_rows_of_weight(Type type, int64_t rows) {
  return [=](Case& c) {
    constexpr int64_t kLength = 4096;
    constexpr int64_t kKnownRows = 32;
    const Tensor x = c.random({kLength, 20});
    const Tensor weight = c.weight(type, kLength, rows, [&](std::byte* bytes) {
      random_blocks(type, 2, 0.04F,
                    {bytes + byte_size(type, {kLength, rows - kKnownRows}), byte_size(type, {kLength, kKnownRows})});
    });
    c.check("last row", get_rows(weight, c.integers({static_cast<int32_t>(rows - 1)})), 1e-6);
    for (const int tokens : {1, 20}) {
      const Tensor y = matmul(weight, cast(slice(x, 1, 0, tokens), Type::F32));
      c.check("product", cast(slice(y, 0, rows - kKnownRows, kKnownRows), Type::F32), tolerance_for(type));
    }
  };
}

Build last_page_of_cache(int32_t pages) {
  return [=](Case& c) {
    constexpr int32_t kTokens = 5;
    const Tensor keys = c.zeros(Type::F16, {128, kPageTokens, 8, pages});
    const Tensor values = c.zeros(Type::F16, keys.shape);
    std::vector<int32_t> slots(kTokens);
    std::iota(slots.begin(), slots.end(), (pages - 1) * kPageTokens);
    const Tensor places = c.integers(slots);
    const Sequences<Tensor> batch{c.integers({0, 1, 2, 3, 4}), c.integers({0, kTokens}), c.integers({0}),
                                  c.integers({pages - 1})};
    const Tensor q = c.random({128, 16, kTokens});
    cache_append(keys, c.random({128, 8, kTokens}), places);
    cache_append(values, c.random({128, 8, kTokens}), places);
    c.check("output", attention(q, keys, values, batch, {0.1F, 0}), kHalfTolerance);
    c.check("last page", cast(slice(values, 3, pages - 1, 1), Type::F32), kExact);
  };
}

void large_tensors(Catalog& cases) {
  if (!cases.coverage.large) return;
  const Function duplicate = [](const Tensor& x) { return cast(x, x.type); };
  add_rows(cases, "CPY", duplicate, Type::F16, false, kExact);
  add_rows(cases, "CPY", duplicate, Type::F16, true, kExact);
  add_rows(cases, "CPY", duplicate, Type::I32, true, kExact);
  add_rows(cases, "ADD", [](const Tensor& x) { return x + x; }, Type::F16, false, kExact);
  add_rows(cases, "SCALE", [](const Tensor& x) { return scale(x, 2, 1); }, Type::F16, false, kExact);
  add_rows(
      cases, "RMS_NORM", [](const Tensor& x) { return rms_norm(x, 1e-5F); }, Type::F16, false, rounding_of(Type::F16));
  add_rows(cases, "CUMSUM", cumsum, Type::F32, false, 1e-4);
  const auto add_weight = [&](const char* name, Type type, int64_t rows) {
    cases.add("MUL_MAT", name, last_rows_of_weight(type, rows), Phase::decode).twin = last_rows_of_weight(type, 32);
  };
  add_weight("large Q8_0 weight", Type::Q8_0, 524352);
  add_weight("large F32 weight, beyond a buffer binding of 128 MiB", Type::F32, 8256);
  for (const Phase phase : kPhases)
    cases.add("FLASH_ATTN_EXT", "large cache", last_page_of_cache(32770), phase).twin = last_page_of_cache(1);
}

}  // namespace

std::vector<Family> large_families() { return {{"Large", large_tensors}}; }

}  // namespace wayra::harness
