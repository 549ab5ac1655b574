// Shows that the harness catches wrong kernels.

#include <gmock/gmock.h>

#include "backends/reference/backend.h"
#include "backends/reference/plain_ops.h"
#include "ops/checker.h"

namespace wayra::harness {
namespace {

using ::testing::HasSubstr;

// What the default cases of an op that have `text` in their names say of a kernel.
std::string faults_of(std::string_view op, std::string_view text, PlainKernel kernel) {
  static const std::vector<Recipe> kRecipes = all_recipes({});
  Checker checker([=](const DeviceOptions& /*options*/) { return reference_device(kernel); }, {});
  std::string faults;
  for (const Recipe& recipe : kRecipes) {
    if (recipe.op == op && recipe.name.find(text) != std::string::npos) faults += checker.check(recipe).details;
  }
  return faults;
}

TEST(PlantedFault, NoneIsFoundInARightKernel) { EXPECT_EQ(faults_of("CPY", "I32 to I32", run_plain), ""); }

TEST(PlantedFault, AnUnwrittenElement) {
  const PlainKernel kernel = [](const step::Plain& step) {
    float& last = step.output.data<float>()[step.output.reach() - 1];
    const float before = last;
    run_plain(step);
    last = before;
  };
  EXPECT_THAT(faults_of("RMS_NORM", "F32 [37, 5, 3, 2]", kernel), HasSubstr("first at [36, 4, 2, 1]"));
}

TEST(PlantedFault, AStrayWrite) {
  const PlainKernel after_the_end = [](const step::Plain& step) {
    run_plain(step);
    step.output.data<float>()[step.output.reach()] = 0;
  };
  EXPECT_THAT(faults_of("CUMSUM", "[64, 9, 4] dense to dense", after_the_end),
              HasSubstr("a stray write changed byte 9216"));
  const PlainKernel between_rows = [](const step::Plain& step) {
    if (step.output.strides[0] == 1) std::fill_n(step.output.data<float>(), step.output.reach(), 0.0F);
    run_plain(step);
  };
  EXPECT_THAT(faults_of("CUMSUM", "to sliced", between_rows), HasSubstr("a stray write"));
}

TEST(PlantedFault, AWrongStride) {
  const PlainKernel kernel = [](const step::Plain& planned) {
    step::Plain step = planned;
    Operand& x = step.inputs[0];
    if (x.strides[1] > x.shape[0]) x.strides[1] = x.shape[0];
    run_plain(step);
  };
  EXPECT_EQ(faults_of("NORM", "dense to", kernel), "");
  EXPECT_THAT(faults_of("NORM", "sliced to", kernel), HasSubstr("elements are far off"));
}

TEST(PlantedFault, IntegersThatPassThroughF32) {
  const PlainKernel kernel = [](const step::Plain& step) {
    run_plain(step);
    int32_t& first = *step.output.data<int32_t>();
    const int32_t half = first / 2;
    first = static_cast<int32_t>(static_cast<float>(half)) * 2;
  };
  EXPECT_THAT(faults_of("CPY", "I32 to I32 [64, 9, 4] permuted", kernel), HasSubstr("first at [0, 0, 0, 0]"));
}

TEST(PlantedFault, CodesThatAreOneStepOff) {
  const PlainKernel kernel = [](const step::Plain& step) {
    run_plain(step);
    for (int8_t& code : std::span(step.output.data<int8_t>() + 2, 32))
      code = static_cast<int8_t>(code - (code > 0 ? 1 : 0));
  };
  EXPECT_THAT(faults_of("CACHE_APPEND", "Q8_0 dense", kernel), HasSubstr("the worst row"));
}

}  // namespace
}  // namespace wayra::harness
