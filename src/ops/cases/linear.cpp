#include <algorithm>
#include <cmath>

#include "ops/forms.h"
#include "quant/block_format.h"

namespace wayra::harness {
namespace {

// One block short of `length`: no multiple of 256 where the format allows that, and odd for floats.
int64_t awkward(Type type, int64_t length) { return length - type_info(type).block; }

void add(Catalog& cases, const std::string& name, Phase phase, const Build& build) {
  cases.add("MUL_MAT", "linear " + name, build, phase).fused = "Linear";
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

void add(Catalog& cases, const LinearForm& form, int64_t k, Batch batch) {
  add(cases, fmt::format("k={}, {} rows, {}", k, batch.tokens, form.describe()), batch.phase,
      on_random_rows(form, k, batch.tokens));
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

void linear_of_each_format_and_row_count(Catalog& cases) {
  for (const Type type : weight_types()) {
    for (const Batch batch : kBatches)
      add(cases, {{{type, batch.tokens > 13 ? 75 : 139}}}, awkward(type, batch.tokens > 13 ? 768 : 1024), batch);
    for (const int rows : {2, 7, 40, 100, 300}) {
      if (cases.coverage.full) add(cases, {{{type, 139}}}, awkward(type, 1024), {kPhases[rows / 10 % 2], rows});
    }
  }
}

void linear_of_each_form(Catalog& cases) {
  size_t turn = 0;  // each form meets each batch as the formats go by
  for (const Type type : weight_types()) {
    for (const LinearForm& form : forms_of(type)) {
      const int64_t k = ++turn % 3 == 0 ? 512 : awkward(type, 512);
      if (cases.one_in(3)) add(cases, form, k, kBatches[0]);
      if (cases.one_in(3)) add(cases, form, k, kBatches[1 + turn % (kBatches.size() - 1)]);
    }
  }
}

void linear_of_mixed_formats(Catalog& cases) {
  const std::vector<Type> types = weight_types();
  std::vector<std::array<Type, 3>> mixes{{Type::Q4_K, Type::Q4_K, Type::Q6_K}, {Type::Q5_0, Type::Q5_0, Type::Q8_0}};
  for (size_t i = 0; i < types.size(); ++i) {
    if (cases.one_in(3)) mixes.push_back({types[i], types[(i + 3) % types.size()], types[(i + 7) % types.size()]});
  }
  for (const auto& [a, b, c] : mixes) {
    for (const Batch batch : {Batch{Phase::decode, 1}, {Phase::decode, 13}, {Phase::prefill, 13}}) {
      add(cases, {{{a, 128}, {b, 37}, {c, 64}}, Prologue::rms, Epilogue::none, true}, 512, batch);
      add(cases, {{{a, 83}, {c, 83}}, Prologue::rms, Epilogue::gated_silu}, 512, batch);
    }
  }
}

void linear_of_extreme_shapes(Catalog& cases) {
  for (const Type type : weight_types()) {
    const int64_t block = type_info(type).block;
    // The smallest; long rows; more rows of weights than a GPU has blocks of threads for at once.
    for (const auto& [k, n] : {std::pair<int64_t, int64_t>{block, 1}, {14336, 24}, {29696, 17}, {256, 5003}}) {
      const LinearForm form{{{type, n}}, n == 17 ? Prologue::rms : Prologue::none, Epilogue::residual};
      for (const Batch batch : {Batch{Phase::decode, 1}, {Phase::decode, 9}, {Phase::prefill, 17}}) {
        if ((n > 1 || batch.tokens > 1) && cases.one_in(13)) add(cases, form, k, batch);
      }
    }
  }
}

void linear_of_real_size(Catalog& cases) {
  const LinearForm qkv{{{Type::Q4_K, 2048}, {Type::Q4_K, 512}, {Type::Q6_K, 512}}, Prologue::rms};
  const LinearForm gated{{{Type::Q4_K, 4096}, {Type::Q4_K, 4096}}, Prologue::rms, Epilogue::gated_silu};
  add(cases, qkv, 2048, {Phase::decode, 1});
  // So few rows that even a small device splits the columns among its groups.
  add(cases, {{{Type::Q4_K, 101}, {Type::Q4_K, 37}}, Prologue::rms, Epilogue::none, true}, 1024, {Phase::prefill, 19});
  if (!cases.coverage.full) return;
  add(cases, gated, 4096, {Phase::decode, 1});
  add(cases, qkv, 2048, {Phase::prefill, 260});
}

void linear_of_huge_and_tiny_activations(Catalog& cases) {
  constexpr int64_t kLength = 512;
  for (const Type type : weight_types()) {
    for (const Phase phase : kPhases) {
      for (const LinearForm& form : {LinearForm{{{type, 48}}}, LinearForm{{{type, 48}}, Prologue::rms}}) {
        if (!cases.one_in(3)) continue;
        // Few rows and many take different kernels.
        const int64_t rows = phase == Phase::decode ? 6 : 12;
        add(cases, "of 1e6, one 1e6, 1, 1e-6, 0 and 1e-26,  " + form.describe(), phase, [=](Case& c) {
          constexpr std::array kScales{1e6F, 1.0F, 1.0F, 1e-6F, 0.0F, 1e-26F};
          std::vector<float> values = c.noise(kLength * rows);
          for (size_t i = 0; i < values.size(); ++i) values[i] *= kScales[i / kLength % kScales.size()];
          values[kLength + 77] = 1e6F;
          check_outputs(c, form, c.floats({kLength, rows}, values));
        });
      }
    }
  }
}

// A back end may hand the temporary between these two steps over in a narrower type.
void linear_chain_through_huge_activations(Catalog& cases) {
  for (const Type type : {Type::F16, Type::Q8_0, Type::Q4_K}) {
    for (const Phase phase : kPhases) {
      add(cases, fmt::format("{} gated values of 1e6, then a product", type), phase, [=](Case& c) {
        const LinearForm gated{{{type, 256}, {type, 256}}, Prologue::none, Epilogue::gated_silu};
        const Tensor hidden = gated.apply(c, c.random({256, 7}, 2000))[0];
        c.check("output", LinearForm{{{type, 64}}}.apply(c, hidden)[0], 2 * gated.tolerance());
      });
    }
  }
}

void linear_passes_on_nan_inputs(Catalog& cases) {
  for (const Type type : weight_types()) {
    for (const Phase phase : kPhases) {
      for (const LinearForm& form :
           {LinearForm{{{type, 48}}}, LinearForm{{{type, 48}, {type, 48}}, Prologue::rms, Epilogue::gated_silu}}) {
        if (!cases.one_in(3)) continue;
        add(cases, "with NaN in row 1, " + form.describe(), phase, [=](Case& c) {
          std::vector<float> values = c.noise(int64_t{512} * 3);
          values[512 + 301] = NAN;
          check_outputs(c, form, c.floats({512, 3}, values));
        });
      }
    }
  }
}

// The NaN must also survive being rounded into the next step's input.
void linear_passes_on_nan_weights(Catalog& cases) {
  for (const Type type : weight_types()) {
    if (is_quantized(type) && block_format(type).affine.scaling != Scaling::Half)
      continue;  // no scale of theirs is NaN
    for (const Phase phase : kPhases) {
      add(cases, fmt::format("with NaN in row 21 of a {} weight", type), phase, [=](Case& c) {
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

std::vector<Family> linear_families() {
  return {{"LinearOfEachFormatAndRowCount", linear_of_each_format_and_row_count},
          {"LinearOfEachForm", linear_of_each_form},
          {"LinearOfMixedFormats", linear_of_mixed_formats},
          {"LinearOfExtremeShapes", linear_of_extreme_shapes},
          {"LinearOfRealSize", linear_of_real_size},
          {"LinearOfHugeAndTinyActivations", linear_of_huge_and_tiny_activations},
          {"LinearChainThroughHugeActivations", linear_chain_through_huge_activations},
          {"LinearPassesOnNanInputs", linear_passes_on_nan_inputs},
          {"LinearPassesOnNanWeights", linear_passes_on_nan_weights}};
}

}  // namespace wayra::harness
