#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "file_helpers.h"
#include "plan/planning_device.h"

namespace wayra {
namespace {

using Labels = std::vector<std::string>;

class Planning : public ::testing::Test, protected Sketch {
 protected:
  Tensor normed() { return rms_norm(x, 1e-5F) * input(32); }
  Tensor project(const Tensor& y, int64_t n = 32) { return matmul(weight(y.shape[0], n), y); }
  Tensor integers(int64_t count) { return input(count, Type::I32); }
  Tensor cache() { return input({32, kPageTokens, 1, 2}, Type::F16); }
  Tensor head(const Tensor& y) { return reshape(y, {32, 1, 3}); }
  Tensor turn(const Tensor& y, float magnitude = 1) {
    return rope(head(y), sequences.positions, frequencies, {op::Rope::Pairing::halves, magnitude});
  }

  Tensor x = input({32, 3});
  Tensor slots = integers(3), frequencies = input(16), keys = cache(), values = cache();
  Sequences<Tensor> sequences{integers(3), integers(2), integers(1), integers(2)};
};

TEST_F(Planning, DropsWhatLeadsNowhere) {
  silu(project(x));
  cache_append(keys, head(gelu(x)), slots);
  EXPECT_EQ(labels(), (Labels{"GELU F32 32", "CACHE_APPEND F32 32"}));
}

TEST_F(Planning, FindsTheGateOnEitherSide) {
  const Tensor y = normed();
  const Tensor up = project(y, 8);
  const Tensor gate_weight = weight(32, 8);
  keep(up * gelu(matmul(gate_weight, y) + input(8)));
  const Program made = program();
  ASSERT_EQ(made.steps.size(), 1);
  const auto& linear = std::get<step::Linear>(made.steps[0]);
  EXPECT_EQ(linear.projections[0].weight.value, gate_weight.value);
  EXPECT_TRUE(linear.norm && linear.projections[0].bias && !linear.projections[1].bias);
  EXPECT_EQ(linear.activation, op::Unary::Kind::gelu);
}

TEST_F(Planning, HidesNoValueThatOthersRead) {
  const Tensor y = normed();
  const Tensor product = project(y);
  keep(y);
  keep(silu(product));
  keep(gelu(product));
  EXPECT_EQ(labels(), (Labels{"scaled norm 32", "linear F16 32->32", "SILU F32 32", "GELU F32 32"}));
}

TEST_F(Planning, TakesThreeProductsAtMost) {
  const Tensor y = normed();
  for (int n = 1; n <= 4; ++n) keep(project(y, n));
  EXPECT_EQ(labels(), (Labels{"scaled norm 32", "linear F16+F16+F16 32->1+2+3", "linear F16 32->4"}));
}

TEST_F(Planning, MovesNoProductPastItsReader) {
  keep(norm(project(x, 4), 0));
  keep(project(x, 5));
  EXPECT_EQ(labels(), (Labels{"linear F16 32->4", "NORM F32 4", "linear F16 32->5"}));
}

TEST_F(Planning, MovesNoReadPastAWriteToTheSameMemory) {
  const Tensor y = normed();
  graph.output(silu(input({32, 3})), *graph.values()[x.value].buffer);
  keep(project(y));
  EXPECT_EQ(labels(), (Labels{"scaled norm 32", "SILU F32 32", "linear F16 32->32"}));
}

TEST_F(Planning, LetsNoStepWriteOverItsInput) {
  graph.output(gelu(project(x)), *graph.values()[x.value].buffer);
  EXPECT_EQ(labels(), (Labels{"MUL_MAT F16 32->32", "GELU F32 32"}));
  graph.output(silu(x), *graph.values()[x.value].buffer);
  EXPECT_TRUE(fails_saying("SILU cannot write F32 [32, 3] over what it reads", [&] { labels(); }));
}

TEST_F(Planning, FusesAttentionWrittenInAnyOrder) {
  cache_append(values, head(project(x)), slots);
  cache_append(keys, turn(project(x)), slots);
  keep(attention(turn(project(x)), keys, values, sequences, {1, 0}));
  EXPECT_EQ(labels(), (Labels{"linear F16+F16+F16 32->32+32+32", "attention F16 1/1x32"}));
}

TEST_F(Planning, FusesAttentionWhoseCachesAloneAreWanted) {
  cache_append(values, head(project(x)), slots);
  cache_append(keys, turn(project(x)), slots);
  silu(attention(turn(project(x)), keys, values, sequences, {1, 0}));
  EXPECT_EQ(labels(), (Labels{"linear F16+F16+F16 32->32+32+32", "attention F16 1/1x32"}));
}

TEST_F(Planning, LeavesOutRotationsThatDiffer) {
  cache_append(keys, turn(x, 2), slots);
  cache_append(values, head(x), slots);
  keep(attention(turn(x), keys, values, sequences, {1, 0}));
  EXPECT_EQ(labels(), (Labels{"ROPE F32 32", "ROPE F32 32", "attention F16 1/1x32"}));
}

TEST_F(Planning, MovesNoAppendPastAReaderOfTheCache) {
  cache_append(keys, head(x), slots);
  keep(cast(keys, Type::F32));
  cache_append(values, head(x), slots);
  keep(attention(head(x), keys, values, sequences, {1, 0}));
  EXPECT_EQ(labels(), (Labels{"CACHE_APPEND F32 32", "CPY F16 32", "CACHE_APPEND F32 32", "FLASH_ATTN_EXT F32 32"}));
}

TEST_F(Planning, FallsBackAsFarAsTheDeviceNeeds) {
  keep(x + project(normed()));
  EXPECT_EQ(labels(), (Labels{"linear F16 32->32 residual"}));
  device.accepts = [](const Step& step) { return step.index() != 1 || !std::get<step::Linear>(step).norm; };
  EXPECT_EQ(labels(), (Labels{"scaled norm 32", "linear F16 32->32 residual"}));
  device.accepts = [](const Step& step) { return step.index() == 0; };
  EXPECT_EQ(labels(), (Labels{"RMS_NORM F32 32", "MUL F32 32", "MUL_MAT F16 32->32", "ADD F32 32"}));
  device.accepts = [](const Step& /*step*/) { return false; };
  EXPECT_TRUE(fails_saying("device planning cannot run RMS_NORM F32 32", [&] { labels(); }));
}

TEST_F(Planning, AChainNeedsRoomForTwoValues) {
  Tensor y = x;
  for (int i = 0; i < 20; ++i) y = silu(y);
  keep(y);
  EXPECT_EQ(Plan(graph, device, Phase::decode).scratch_bytes(), 2 * 512);
}

// Follows which value each byte of scratch holds, through seeded random graphs.
TEST(Scratch, EachTemporarySurvivesUntilItsLastReader) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    Sketch sketch;
    std::vector<Tensor> made{sketch.input({40, 3})};
    for (int i = 0; i < 40; ++i) {
      const Tensor a = made[random() % made.size()];
      const Tensor b = made[random() % made.size()];
      const auto width = static_cast<int64_t>(1 + random() % 200);
      made.push_back(random() % 2 == 0 ? matmul(sketch.weight(a.shape[0], width), a) : a + slice(b, 0, 0, 1));
      if (i % 4 == 3) sketch.keep(silu(made.back()));
    }
    const Program program = sketch.program();
    std::vector<int> holder(sketch.buffers.back()->bytes(), -1);
    for (const Step& step : program.steps) {
      const auto bytes_of = [&](const Operand* operand) {
        const size_t bytes = operand->temporary ? sketch.graph.values()[operand->value].bytes : 0;
        EXPECT_TRUE(operand->offset % kBufferAlignment == 0 && operand->offset + bytes <= holder.size());
        return std::span(holder).subspan(operand->offset, bytes);
      };
      for (const Operand* output : step_outputs(step)) std::ranges::fill(bytes_of(output), output->value);
      for (const Operand* input : step_inputs(step)) {
        ASSERT_EQ(std::ranges::count(bytes_of(input), input->value), std::ssize(bytes_of(input))) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace wayra
