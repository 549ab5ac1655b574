// Shows that the harness catches wrong kernels.

#include <gmock/gmock.h>

#include "backends/reference/host_device.h"
#include "backends/reference/plain_ops.h"
#include "ops/checker.h"

namespace wayra::harness {
namespace {

using Kernel = void (*)(step::Plain step);
using ::testing::HasSubstr;

class PlantedExecutable final : public Executable {
 public:
  PlantedExecutable(Program program, Kernel kernel) : program_(std::move(program)), kernel_(kernel) {}

  void run() override {
    for (const Step& step : program_.steps) kernel_(std::get<step::Plain>(step));
  }
  std::vector<double> profile() override { fail("this device is not timed"); }

 private:
  Program program_;
  Kernel kernel_;
};

class PlantedDevice final : public HostDevice {
 public:
  explicit PlantedDevice(Kernel kernel) : kernel_(kernel) {}

  DeviceInfo info() const override { return {.name = "planted"}; }
  std::unique_ptr<Buffer> load_weight(const HostTensor& matrix) override { return HostBuffer::share(matrix); }
  bool supports(const Step& step) const override { return std::holds_alternative<step::Plain>(step); }
  std::unique_ptr<Executable> compile(const Program& program) override {
    return std::make_unique<PlantedExecutable>(program, kernel_);
  }
  double measure_bandwidth() override { fail("this device is not timed"); }

 private:
  Kernel kernel_;
};

// What the default cases of an op that have `text` in their names say of a kernel.
std::string faults_of(std::string_view op, std::string_view text, Kernel kernel) {
  static const std::vector<Recipe> kRecipes = all_recipes({});
  Checker checker([=](const DeviceOptions& /*options*/) { return std::make_unique<PlantedDevice>(kernel); }, {});
  std::string faults;
  for (const Recipe& recipe : kRecipes) {
    if (recipe.op == op && recipe.name.find(text) != std::string::npos) faults += checker.check(recipe).details;
  }
  return faults;
}

TEST(PlantedFault, NoneIsFoundInARightKernel) {
  EXPECT_EQ(faults_of("CPY", "I32 to I32", [](step::Plain step) { run_plain(step); }), "");
}

TEST(PlantedFault, AnUnwrittenElement) {
  const Kernel kernel = [](step::Plain step) {
    float& last = step.output.data<float>()[step.output.reach() - 1];
    const float before = last;
    run_plain(step);
    last = before;
  };
  EXPECT_THAT(faults_of("RMS_NORM", "F32 [37, 5, 3, 2]", kernel), HasSubstr("first at [36, 4, 2, 1]"));
}

TEST(PlantedFault, AStrayWrite) {
  const Kernel after_the_end = [](step::Plain step) {
    run_plain(step);
    step.output.data<float>()[step.output.reach()] = 0;
  };
  EXPECT_THAT(faults_of("CUMSUM", "[64, 9, 4] dense to dense", after_the_end),
              HasSubstr("a stray write changed byte 9216"));
  const Kernel between_rows = [](step::Plain step) {
    if (step.output.strides[0] == 1) std::fill_n(step.output.data<float>(), step.output.reach(), 0.0F);
    run_plain(step);
  };
  EXPECT_THAT(faults_of("CUMSUM", "to sliced", between_rows), HasSubstr("a stray write"));
}

TEST(PlantedFault, AWrongStride) {
  const Kernel kernel = [](step::Plain step) {
    Operand& x = step.inputs[0];
    if (x.strides[1] > x.shape[0]) x.strides[1] = x.shape[0];
    run_plain(step);
  };
  EXPECT_EQ(faults_of("NORM", "dense to", kernel), "");
  EXPECT_THAT(faults_of("NORM", "sliced to", kernel), HasSubstr("elements are far off"));
}

TEST(PlantedFault, IntegersThatPassThroughF32) {
  const Kernel kernel = [](step::Plain step) {
    run_plain(step);
    int32_t& first = *step.output.data<int32_t>();
    first = static_cast<int32_t>(static_cast<float>(first / 2)) * 2;
  };
  EXPECT_THAT(faults_of("CPY", "I32 to I32 [64, 9, 4] permuted", kernel), HasSubstr("first at [0, 0, 0, 0]"));
}

TEST(PlantedFault, CodesThatAreOneStepOff) {
  const Kernel kernel = [](step::Plain step) {
    run_plain(step);
    for (int8_t& code : std::span(step.output.data<int8_t>() + 2, 32))
      code = static_cast<int8_t>(code - (code > 0 ? 1 : 0));
  };
  EXPECT_THAT(faults_of("CACHE_APPEND", "Q8_0 dense", kernel), HasSubstr("the worst row"));
}

}  // namespace
}  // namespace wayra::harness
