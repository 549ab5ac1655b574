#include "graph/sampling.h"

#include <bit>
#include <cmath>

#include "ops/catalog.h"

namespace wayra::harness {
namespace {

void mask_of_logits(Catalog& cases) {
  for (const int64_t vocabulary : {1, 32, 70, 32001, 128256}) {
    for (const View& view : {kDense, kSliced, kTransposed}) {
      if (vocabulary > 100 && !cases.one_in(2)) continue;
      cases.add(
          "MASK", fmt::format("{} {} logits", vocabulary, view),
          [=](Case& c) {
            const Tensor masks = c.random(Type::I32, {ceil_div<int64_t>(vocabulary, op::Mask::kBits), 3}, view);
            const Tensor logits = c.random(Type::F32, {vocabulary, 5}, view);
            c.check("rows", mask(logits, masks, c.integers({2, -1, 0, 3, 2})), kExact);
            c.check("one row", mask(c.random(vocabulary), slice(masks, 1, 1, 1), c.integers(std::vector{0})), kExact);
          },
          Phase::decode);
    }
  }
}

void add(Catalog& cases, const std::string& name, const Build& build) {
  cases.add("SAMPLE", name, build, Phase::decode);
}

Tensor sample_with(Case& c, const Tensor& logits, const std::vector<SampleSettings>& settings) {
  std::vector<int32_t> words;
  for (const SampleSettings& row : settings) {
    for (const int32_t word : std::bit_cast<std::array<int32_t, kSampleSettingsWords>>(row)) words.push_back(word);
  }
  return sample(logits, c.integers({kSampleSettingsWords, std::ssize(settings)}, words));
}

const std::vector<SampleSettings> kSettings{
    {1, 1, 0, 0, 0.5F},  {40, 0.95F, 0.05F, 0.8F, 0.37F}, {128, 1, 0, 5, 0.9991F}, {128, 1, 0, 1, 0.613F},
    {2, 1, 0, 2, 0.93F}, {100, 0.513F, 0, 1, 0.871F},     {7, 1, 0.6F, 3, 0.777F}, {33, 1, 0, 1, 0},
};

void sample_of_each_vocabulary(Catalog& cases) {
  const auto rows = std::ssize(kSettings);
  for (const int64_t vocabulary : {1, 5, 129, 1000, 32001, 151936}) {
    if (vocabulary > 100000 && !cases.coverage.full) continue;
    add(cases, fmt::format("sampling from {}", vocabulary), [=](Case& c) {
      std::vector<float> logits = c.noise(vocabulary * rows, 3);
      const auto draw = [&](const char* name) {
        c.check(name, sample_with(c, c.floats({vocabulary, rows}, logits), kSettings), kExact);
      };
      draw("random");
      for (float& logit : logits) logit = std::round(logit) - 20;
      draw("ties, all below 0");
      for (size_t i = 0; i < logits.size(); ++i) logits[i] = i % 3 == 0 ? -0.0F : 0.0F;
      draw("zeros of both signs");
      for (size_t i = 0; i < logits.size(); ++i) logits[i] = 1e-3F * static_cast<float>(i % vocabulary);
      draw("rising, so the best are neighbours");
      for (size_t i = 0; i < logits.size(); ++i) logits[i] = i % vocabulary % 9973 == 3 ? 1 : -INFINITY;
      draw("nearly all masked");
    });
  }
}

void sample_of_one_row_and_of_views(Catalog& cases) {
  for (const SampleSettings& settings : kSettings) {
    add(cases, fmt::format("one row, top-k {} at {}", settings.top_k, settings.uniform),
        [=](Case& c) { c.check("id", sample_with(c, c.random(128256, 3), {settings}), kExact); });
  }
  for (const View& view : {kDense, kSliced, kTransposed}) {
    add(cases, fmt::format("sampling from {} logits", view), [=](Case& c) {
      c.check("ids", sample_with(c, c.random(Type::F32, {3001, std::ssize(kSettings)}, view, 3), kSettings), kExact);
    });
  }
}

void sample_of_invalid_logits(Catalog& cases) {
  constexpr int64_t kVocabulary = 151936;
  for (const SampleSettings& settings : {kSettings[0], kSettings[1]}) {
    add(cases, fmt::format("invalid logits, top-k {}", settings.top_k), [=](Case& c) {
      std::vector<float> logits = c.noise(kVocabulary * 6, 3);
      logits[0] = NAN;
      logits[2 * kVocabulary - 1] = -NAN;
      logits[2 * kVocabulary + 70001] = INFINITY;
      std::fill_n(&logits[3 * kVocabulary], kVocabulary, -INFINITY);
      logits[4 * kVocabulary + 5] = -INFINITY;  // this row and the last are valid
      c.check("ids", sample_with(c, c.floats({kVocabulary, 6}, logits), std::vector(6, settings)), kExact);
    });
  }
}

}  // namespace

std::vector<Family> sampling_families() {
  return {{"MaskOfLogits", mask_of_logits},
          {"Sample", sample_of_each_vocabulary},
          {"SampleOfOneRowAndOfViews", sample_of_one_row_and_of_views},
          {"SampleOfInvalidLogits", sample_of_invalid_logits}};
}

}  // namespace wayra::harness
