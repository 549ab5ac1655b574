// The CPU kernels on each instruction set that this processor has. The other tests reach only the best one.

#include "backends/cpu/targets.h"
// Highway comes after the choice of targets.
#include <hwy/targets.h>

#include <algorithm>
#include <atomic>
#include <cmath>

#include "backends/backend_test.h"
#include "backends/cpu/job.h"
#include "backends/cpu/weight.h"
#include "base/mapped_file.h"
#include "device/registry.h"
#include "file_helpers.h"
#include "graph/sampling.h"
#include "ops/forms.h"
#include "quant/block_format.h"
#include "quant/convert.h"

namespace wayra::harness {
namespace {

std::vector<Target> instruction_sets() {
  std::vector<Target> targets;
  for (const int64_t set : hwy::SupportedAndGeneratedTargets()) {
    targets.push_back({hwy::TargetName(set), "cpu", {.threads = 3}});
  }
  return targets;
}

class CpuKernels : public Backends {
 protected:
  void SetUp() override {
    for (const int64_t set : hwy::SupportedAndGeneratedTargets()) {
      if (std::string_view(hwy::TargetName(set)) == GetParam().name) hwy::SetSupportedTargetsForTest(set);
    }
    Backends::SetUp();
    ASSERT_NE(device_->info().description.find(GetParam().name), std::string::npos);
  }

  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

void check_attention(Case& c, const AttentionForm& form) {
  const auto input = [&](int64_t heads) { return c.random({form.head_size * heads, form.tokens()}); };
  const Tensor q = input(form.heads);
  const Tensor k = input(form.cache_heads);
  const Tensor v = input(form.cache_heads);
  c.check("output", form.apply(c, q, k, v, tolerance_for(form.cache)), tolerance_for(form.cache));
}

// Sets every byte of `blocks` that is no part of a scale or an offset.
void fill_codes(Type type, std::byte* data, int64_t blocks, uint8_t value) {
  const BlockFormat& format = block_format(type);
  auto* block = reinterpret_cast<uint8_t*>(data);
  const auto floats = [&] {
    BlockParts parts{};
    format.unpack(block, parts);
    if (format.affine.scaling == Scaling::Half) std::ranges::fill(parts.sub_scales, 0);
    return std::tuple(parts.scale, parts.offset, std::to_array(parts.sub_scales));
  };
  for (int64_t i = 0; i < blocks; ++i, block += format.bytes) {
    const auto before = floats();
    for (uint8_t& byte : std::span(block, format.bytes)) {
      const uint8_t old = std::exchange(byte, value);
      if (floats() != before) byte = old;
    }
  }
}

// For each sign, a token with all, the first half, the first two or the first one of each 16 at one size.
Tensor extreme_activations(Case& c, int64_t length) {
  std::vector<float> x;
  for (const int filled : {16, 8, 2, 1}) {
    for (const float value : {127.0F, -127.0F}) {
      for (int64_t i = 0; i < length; ++i) x.push_back(i % 16 < filled ? value : 0);
    }
  }
  return c.floats({length, std::ssize(x) / length}, x);
}

// The shapes leave a remainder of panels, strips, pieces, tiles and groups of tokens.
TEST_P(CpuKernels, ProductsOfEachFormat) {
  for (const Type type : kWeightTypes) {
    const int64_t block = type_info(type).block;
    for (const Shape& shape : {Shape(2304 + block, 75, 1), Shape(1024 + block, 75, 23), Shape(3 * block, 41, 262)}) {
      compare(fmt::format("{} {}", type, shape), [&](Case& c) {
        const LinearForm form{{{type, shape[1]}, {type, shape[1]}}, Prologue::centered, Epilogue::gated_gelu, true};
        c.check("output", form.apply(c, c.random({shape[0], shape[2]}))[0], form.tolerance());
      });
    }
  }
}

// Activations of one size are exact in 8 bits, so any difference would be an integer sum that saturated or wrapped.
TEST_P(CpuKernels, ExtremeCodesAreExact) {
  constexpr int64_t kLength = 512;
  for (const Type type : kWeightTypes) {
    if (!is_quantized(type)) continue;
    for (const uint8_t fill : {0x00, 0x7f, 0x80, 0xff}) {
      compare(fmt::format("{} filled with {:#x}", type, fill), [&](Case& c) {
        const Tensor weight = c.weight(type, kLength, 20, [&](std::byte* data) {
          fill_codes(type, data, 20 * kLength / type_info(type).block, fill);
        });
        c.check("output", matmul(weight, extreme_activations(c, kLength)), kF32Tolerance);
      });
    }
  }
}

TEST_P(CpuKernels, ExtremeHalvesAreExact) {
  constexpr int64_t kLength = 192;
  for (const Type type : {Type::F16, Type::BF16}) {
    compare(fmt::format("{}", type), [&](Case& c) {
      const Tensor weight = c.weight(type, kLength, 20, [&](std::byte* data) {
        std::vector<float> values(20 * kLength);
        for (size_t i = 0; i < values.size(); ++i) values[i] = i / kLength % 2 == 0 ? 65280 : -0x1p-14F;
        quantize(type, values, data);
      });
      c.check("output", matmul(weight, extreme_activations(c, kLength)), kF32Tolerance);
    });
  }
}

// Activations rounded to f16 would give 2e-4.
TEST_P(CpuKernels, HalvesRoundLittleInPromptsAndNotInDecode) {
  for (const Type type : {Type::F16, Type::BF16}) {
    for (const auto& [phase, tolerance] : {std::pair{Phase::prefill, 1.6e-4}, {Phase::decode, kF32Tolerance}}) {
      compare(fmt::format("{}", type), phase, [&, bound = tolerance](Case& c) {
        c.check("output", matmul(c.weight(type, 1100, 300), c.random({1100, 23})), bound);
      });
    }
  }
}

TEST_P(CpuKernels, NanReachesItsOwnTokenAlone) {
  for (const Type type : kWeightTypes) {
    compare(fmt::format("{}", type), [&](Case& c) {
      std::vector<float> x = c.noise(512 * 6, 1e6F);
      x[512 + 300] = x[5 * 512] = NAN;
      c.check("output", silu(matmul(c.weight(type, 512, 70), c.floats({512, 6}, x))), 2 * tolerance_for(type));
    });
  }
}

TEST_P(CpuKernels, RowsOfWeightsAreTheFiles) {
  for (const Type type : kWeightTypes) {
    compare(fmt::format("{}", type), [&](Case& c) {
      const Tensor table = c.weight(type, int64_t{3} * type_info(type).block, 37);
      c.check("rows", get_rows(table, c.integers({0, 7, 8, 15, 16, 31, 32, 36, 37, -1})), kExact);
    });
  }
}

TEST_P(CpuKernels, RepackingAddsUnderFourPercent) {
  for (const Type type : kWeightTypes) {
    const std::vector<std::byte> bytes(byte_size(type, {512, 64}));
    const auto weight = device_->load_weight({.type = type, .shape = {512, 64}, .bytes = bytes});
    EXPECT_LE(weight->bytes(), bytes.size() * 104 / 100) << format_as(type);
  }
}

TEST_P(CpuKernels, SharedCases) {
  Checker checker("cpu", GetParam().options);
  for (const Recipe& recipe : all_recipes({})) {
    const Verdict verdict = checker.check(recipe);
    if (verdict.kind != Verdict::passed) report(recipe.op + " " + recipe.name, verdict.details);
  }
}

TEST_P(CpuKernels, WeightsLeftInTheirFileGiveTheSameBits) {
  for (const Type type : kWeightTypes) {
    const Shape shape{std::max(3 * type_info(type).block, 70), 75, 3};
    std::vector<std::byte> bytes(byte_size(type, shape));
    random_blocks(type, 1, 0.04F, bytes);
    const auto run_with = [&](bool in_place) {
      const auto weight = device_->load_weight({"stack", type, shape, bytes, nullptr, in_place, in_place});
      EXPECT_EQ(weight->address() == nullptr, in_place);
      return run_on(*device_, Phase::prefill, [&](Case& c) {
        const Tensor stack = c.graph().external(*weight, type, shape);
        c.check("products", matmul(stack, c.random({shape[0], 18, 3})), kExact);
        c.check("rows", get_rows(stack, c.integers({2, 3}, {0, 74, 16, 75, 3, 63})), kExact);
      });
    };
    expect_alike(fmt::format("{}", type), run_with(true), run_with(false));
  }
}

// Each run of a case is made twice, and must give the same bits both times.
TEST_P(CpuKernels, CachedWeightsWaitForTheirSecondUse) {
  const Shape shape{768, 75};
  for (const Type type : {Type::F16, Type::Q4_K, Type::Q8_0}) {
    std::string bytes(byte_size(type, shape), 0);
    random_blocks(type, 1, 0.04F, std::as_writable_bytes(std::span(bytes)));
    const ScratchFolder folder;
    const auto file = std::make_shared<MappedFile>(folder.write("weights", bytes));
    const auto run_with = [&](bool mapped) {
      const auto weight = device_->load_weight({"matrix", type, shape, file->bytes(), file, mapped});
      EXPECT_EQ(cpu::Weight::promised_bytes(), mapped ? weight->bytes() : 0);
      Outcome outcome = run_on(*device_, Phase::prefill, [&](Case& c) {
        c.check("products", matmul(c.graph().external(*weight, type, shape), c.random({shape[0], 18})), kExact);
      });
      EXPECT_EQ(outcome.misbehaviour, "");
      EXPECT_EQ(cpu::Weight::promised_bytes(), 0);
      return outcome;
    };
    expect_alike(fmt::format("{}", type), run_with(true), run_with(false));
  }
}

TEST_P(CpuKernels, SlotsOutsideTheStatesAreErrors) {
  const auto convolve = [&](int32_t load, int32_t save, int32_t end) {
    run_on(*device_, Phase::decode, [&](Case& c) {
      const Recurrence<Tensor> batch{c.integers({0, end}), c.integers({load}), c.integers({save})};
      c.check("output", short_convolution(c.random(8), c.random({4, 8}), batch, c.random({8, 3, 2})), kExact);
    });
  };
  EXPECT_NO_THROW(convolve(1, 1, 1));
  EXPECT_THROW(convolve(2, 1, 1), Error);
  EXPECT_THROW(convolve(1, 2, 1), Error);
  EXPECT_THROW(convolve(1, 1, 2), Error);
}

TEST_P(CpuKernels, Attention) {
  using Batch = std::vector<AttentionForm::Sequence>;
  for (const auto& [phase, batch] :
       {std::pair{Phase::decode, Batch{{0, 1}, {511, 1}, {1100, 1}}}, {Phase::prefill, {{0, 70}, {130, 9}, {64, 1}}}}) {
    for (const Type cache : {Type::F16, Type::F32}) {
      for (const auto& [size, heads, window] : {std::array{64, 8, 0}, {80, 6, 100}, {22, 2, 0}, {16, 10, 3}}) {
        const AttentionForm form{.sequences = batch,
                                 .head_size = size,
                                 .heads = heads,
                                 .cache_heads = 2,
                                 .cache = cache,
                                 .head_norms = size == 22,
                                 .window = window};
        compare_fused(form.describe(), phase, [&](Case& c) { check_attention(c, form); });
      }
    }
  }
}

TEST_P(CpuKernels, LongContextsKeepTheirBitsOnAnyThreads) {
  const AttentionForm form{.sequences = {{1700, 1}, {600, 1}}, .head_size = 32};
  const Build build = [&](Case& c) { check_attention(c, form); };
  Outcome alone = run_on(*open_device("cpu", {.threads = 1}), Phase::decode, build);
  for (Result& result : alone.results) result.tolerance = kExact;
  for (const int threads : {2, 7}) {
    expect_alike(fmt::format("{} threads", threads),
                 run_on(*open_device("cpu", {.threads = threads}), Phase::decode, build), alone);
  }
}

TEST_P(CpuKernels, GeneralOpsAgreeWithTheReferenceAndOnAnyThreads) {
  const Build build = [](Case& c) {
    const Tensor x = c.random({4133, 37});
    c.check("transposed", cast(permute(x, {1, 0, 2, 3}), Type::F32), kExact);
    c.check("F16", cast(cast(scale(x, 32768), Type::F16), Type::F32), kExact);
    c.check("BF16", cast(cast(x, Type::BF16), Type::F32), kExact);
    c.check("cumsum", cumsum(x), kF32Tolerance);
    c.check("softmax", softmax(x), kF32Tolerance);
    c.check("gated", silu(x) * norm(x, 1e-5F), kF32Tolerance);
    c.check("product", matmul(x, x), kF32Tolerance);
    c.check("top", top_k(x, 9), kExact);
  };
  compare("general ops", build);
  Outcome alone = run_on(*open_device("cpu", {.threads = 1}), Phase::prefill, build);
  for (Result& result : alone.results) result.tolerance = kExact;
  expect_alike("three threads", run_on(*device_, Phase::prefill, build), alone);
}

TEST_P(CpuKernels, OutputsThatPassTheCachesByAreRight) {
  compare("16 MiB", [](Case& c) {
    const Tensor x = c.random({2053, 2064});
    const Tensor turned = cast(permute(x, {1, 0, 2, 3}), Type::F32);
    c.check("transposed", turned, kExact);
    c.check("norm", norm(turned, 1e-5F), kF32Tolerance);
    c.check("outer axes swapped", cast(permute(reshape(x, {48, 43, 2053}), {0, 2, 1, 3}), Type::F32), kExact);
  });
}

TEST_P(CpuKernels, IndicesOutsideTheCacheAreErrors) {
  const auto attend = [&](int32_t slot, int32_t position, int32_t page) {
    run_on(*device_, Phase::decode, [&](Case& c) {
      const Tensor keys = c.random({16, kPageTokens, 1, 1});
      const Tensor values = c.random({16, kPageTokens, 1, 1});
      const Tensor slots = c.integers({slot});
      const Sequences<Tensor> batch{c.integers({position}), c.integers({0, 1}), c.integers({0}), c.integers({page})};
      cache_append(keys, c.random(16), slots);
      cache_append(values, c.random(16), slots);
      c.check("output", attention(c.random(16), keys, values, batch, {1, 0}), kExact);
    });
  };
  EXPECT_NO_THROW(attend(5, 5, 0));
  EXPECT_THROW(attend(kPageTokens, 5, 0), Error);
  EXPECT_THROW(attend(5, kPageTokens, 0), Error);
  EXPECT_THROW(attend(5, -1, 0), Error);
  EXPECT_THROW(attend(5, 5, 1), Error);
}

TEST_P(CpuKernels, Sample) {
  constexpr int64_t kVocabulary = 1003;
  for (const int32_t top_k : {1, 40, kMaxDeviceTopK}) {
    compare(fmt::format("top {}", top_k), [&](Case& c) {
      std::vector<float> logits = c.noise(4 * kVocabulary);
      logits[2 * kVocabulary - 1] = 9;
      logits[2 * kVocabulary + 500] = NAN;
      logits[3 * kVocabulary + 17] = logits[3 * kVocabulary + 900] = 9;
      const auto row =
          std::bit_cast<std::array<int32_t, kSampleSettingsWords>>(SampleSettings{top_k, 0.9F, 0, 2, 0.7F});
      std::vector<int32_t> words;
      for (int i = 0; i < 4; ++i) words.insert(words.end(), row.begin(), row.end());
      c.check("ids", sample(c.floats({kVocabulary, 4}, logits), c.integers({kSampleSettingsWords, 4}, words)), kExact);
    });
  }
}

TEST(CpuWorkers, StretchesRunEachTaskOnce) {
  cpu::Workers workers(5);
  for (const size_t tasks : {0, 1, 3, 5, 64, 100000}) {
    std::vector<std::atomic<int>> runs(tasks);
    workers.for_each_in_stretches(tasks, [&](size_t task, int /*thread*/) { ++runs[task]; });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 1), tasks);
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuKernels, ::testing::ValuesIn(instruction_sets()), ::testing::PrintToStringParamName());

}  // namespace
}  // namespace wayra::harness
