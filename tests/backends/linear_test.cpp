#include <algorithm>
#include <cmath>

#include "backends/backend_test.h"
#include "backends/forms.h"

namespace wayra::harness {
namespace {

constexpr std::array kRowCounts{1, 2, 7, 13, 40, 100, 300};

// One block short of `length`: no multiple of 256 where the format allows that, and odd for floats.
int64_t awkward(Type type, int64_t length) { return length - type_info(type).block; }

std::string describe(const LinearForm& form, int64_t k, int64_t rows) {
  return fmt::format("linear k={}, {} rows, {}", k, rows, form.describe());
}

void check_outputs(Case& c, const LinearForm& form, const Tensor& x) {
  int index = 0;
  for (const Tensor& y : form.apply(c, x)) c.check(fmt::format("output {}", index++), y, form.tolerance());
}

// Rows differ in size and are off centre, so that a mixed-up scale or a missed offset term shows.
auto on_random_rows(const LinearForm& form, int64_t k, int64_t rows) {
  return [=](Case& c) {
    std::vector<float> values;
    for (int64_t row = 0; row < rows; ++row) {
      const std::vector<float> drawn = c.noise(k, 0.5F + 0.25F * static_cast<float>(row % 5), 0.25F);
      values.insert(values.end(), drawn.begin(), drawn.end());
    }
    check_outputs(c, form, c.floats({k, rows}, values));
  };
}

std::vector<LinearForm> forms_of(Type type) {
  return {
      {{{type, 75}}, Prologue::rms},
      {{{type, 75}}, Prologue::centered, Epilogue::gelu, true},
      {{{type, 64}}, Prologue::none, Epilogue::silu},
      {{{type, 40}}, Prologue::none, Epilogue::gelu_erf, true},
      {{{type, 40}}, Prologue::none, Epilogue::tanh, true},
      {{{type, 75}}, Prologue::none, Epilogue::residual},
      {{{type, 144}}, Prologue::rms, Epilogue::residual, true},
      {{{type, 75}, {type, 75}}, Prologue::rms, Epilogue::gated_silu},
      {{{type, 96}, {type, 96}}, Prologue::none, Epilogue::gated_gelu, true},
      {{{type, 33}, {type, 50}}, Prologue::centered},
      {{{type, 131}, {type, 17}, {type, 32}}, Prologue::rms, Epilogue::none, true},
  };
}

TEST_P(Backends, LinearOfEachFormatAndRowCount) {
  for (const Type type : kWeightTypes) {
    for (const Phase phase : kPhases) {
      for (const int rows : kRowCounts) {
        const LinearForm form{{{type, 139}}};
        const int64_t k = awkward(type, 1024);
        compare_fused(describe(form, k, rows), phase, on_random_rows(form, k, rows));
      }
    }
  }
}

TEST_P(Backends, LinearOfEachForm) {
  size_t turn = 0;  // each form meets each row count as the formats go by
  for (const Type type : kWeightTypes) {
    for (const LinearForm& form : forms_of(type)) {
      const int many = kRowCounts[1 + turn % (kRowCounts.size() - 1)];
      const int64_t k = turn++ % 2 == 0 ? 512 : awkward(type, 512);
      for (const Phase phase : kPhases) {
        for (const int rows : {1, many}) compare_fused(describe(form, k, rows), phase, on_random_rows(form, k, rows));
      }
    }
    turn += 2;
  }
}

TEST_P(Backends, LinearOfMixedFormats) {
  std::vector<std::array<Type, 3>> mixes{{Type::Q4_K, Type::Q4_K, Type::Q6_K}, {Type::Q5_0, Type::Q5_0, Type::Q8_0}};
  const auto type = [](size_t i) { return kWeightTypes[i % kWeightTypes.size()]; };
  for (size_t i = 0; i < kWeightTypes.size(); ++i) mixes.push_back({type(i), type(i + 3), type(i + 7)});
  for (const auto& [a, b, c] : mixes) {
    for (const LinearForm& form : {LinearForm{{{a, 128}, {b, 37}, {c, 64}}, Prologue::rms, Epilogue::none, true},
                                   LinearForm{{{a, 83}, {c, 83}}, Prologue::rms, Epilogue::gated_silu}}) {
      for (const Phase phase : kPhases) {
        for (const int rows : {1, 13}) compare_fused(describe(form, 512, rows), phase, on_random_rows(form, 512, rows));
      }
    }
  }
}

TEST_P(Backends, LinearOfExtremeShapes) {
  for (const Type type : kWeightTypes) {
    const int64_t block = type_info(type).block;
    // The smallest; long rows; more rows of weights than a GPU has blocks of threads for at once.
    for (const auto& [k, n] : {std::pair<int64_t, int64_t>{block, 1}, {14336, 24}, {29696, 17}, {256, 5003}}) {
      const LinearForm form{{{type, n}}, n == 17 ? Prologue::rms : Prologue::none, Epilogue::residual};
      for (const auto& [phase, rows] : {std::pair{Phase::decode, 1}, {Phase::decode, 9}, {Phase::prefill, 17}}) {
        if (n > 1 || rows > 1) compare_fused(describe(form, k, rows), phase, on_random_rows(form, k, rows));
      }
    }
  }
}

TEST_P(Backends, LinearOfRealSize) {
  const LinearForm qkv{{{Type::Q4_K, 2048}, {Type::Q4_K, 512}, {Type::Q6_K, 512}}, Prologue::rms};
  const LinearForm gated{{{Type::Q4_K, 4096}, {Type::Q4_K, 4096}}, Prologue::rms, Epilogue::gated_silu};
  compare_fused(describe(qkv, 2048, 1), Phase::decode, on_random_rows(qkv, 2048, 1));
  compare_fused(describe(gated, 4096, 1), Phase::decode, on_random_rows(gated, 4096, 1));
  compare_fused(describe(qkv, 2048, 260), Phase::prefill, on_random_rows(qkv, 2048, 260));
}

TEST_P(Backends, LinearOfHugeAndTinyActivations) {
  constexpr int64_t kLength = 512;
  for (const Type type : kWeightTypes) {
    for (const Phase phase : kPhases) {
      for (const LinearForm& form : {LinearForm{{{type, 48}}}, LinearForm{{{type, 48}}, Prologue::rms}}) {
        compare_fused(describe(form, kLength, 5) + " (1e6, one 1e6, 1, 1e-6, 0)", phase, [&](Case& c) {
          constexpr std::array kScales{1e6F, 1.0F, 1.0F, 1e-6F, 0.0F};
          std::vector<float> values = c.noise(kLength * kScales.size());
          for (size_t i = 0; i < values.size(); ++i) values[i] *= kScales[i / kLength];
          values[kLength + 77] = 1e6F;
          check_outputs(c, form, c.floats({kLength, kScales.size()}, values));
        });
      }
    }
  }
}

// A back end may hand the temporary between these two steps over in a narrower type.
TEST_P(Backends, LinearChainThroughHugeActivations) {
  for (const Type type : {Type::F16, Type::Q8_0, Type::Q4_K}) {
    for (const Phase phase : kPhases) {
      compare_fused(fmt::format("{} gated values of 1e6, then a product", type), phase, [&](Case& c) {
        const LinearForm gated{{{type, 256}, {type, 256}}, Prologue::none, Epilogue::gated_silu};
        const Tensor hidden = gated.apply(c, c.random({256, 7}, 2000))[0];
        c.check("output", LinearForm{{{type, 64}}}.apply(c, hidden)[0], 2 * gated.tolerance());
      });
    }
  }
}

TEST_P(Backends, LinearPassesOnNanInputs) {
  for (const Type type : kWeightTypes) {
    for (const Phase phase : kPhases) {
      for (const LinearForm& form :
           {LinearForm{{{type, 48}}}, LinearForm{{{type, 48}, {type, 48}}, Prologue::rms, Epilogue::gated_silu}}) {
        compare_fused(describe(form, 512, 3) + ", NaN in row 1", phase, [&](Case& c) {
          std::vector<float> values = c.noise(int64_t{512} * 3);
          values[512 + 301] = NAN;
          check_outputs(c, form, c.floats({512, 3}, values));
        });
      }
    }
  }
}

// The NaN must also survive being rounded into the next step's input.
TEST_P(Backends, LinearPassesOnNanWeights) {
  for (const Type type : kWeightTypes) {
    for (const Phase phase : kPhases) {
      compare_fused(fmt::format("NaN in row 21 of a {} weight", type), phase, [&](Case& c) {
        // A block of these bytes has NaN for each of its floats.
        const auto spoil = [&](std::byte* bytes) {
          std::fill_n(bytes + byte_size(type, {256, 21}), type_info(type).bytes, std::byte{0xff});
        };
        const Tensor spoiled = c.weight(type, 256, 256, spoil);
        c.check("product", matmul(spoiled, c.random({256, 3})), tolerance_for(type));
        const Tensor hidden = gelu(matmul(spoiled, c.random({256, 3})));
        c.check("next product", matmul(c.weight(type, 256, 32), hidden), tolerance_for(type));
      });
    }
  }
}

}  // namespace
}  // namespace wayra::harness
