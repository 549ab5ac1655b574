#include "backends/backend_test.h"

#include "backends/comparison.h"
#include "device/registry.h"

namespace wayra::harness {
namespace {

// One fault tends to fail hundreds of cases; later ones of a test get a line each.
constexpr int kDetailedFailures = 3;

const Target kTargets[] = {
    {"cpu", "cpu", {.threads = 3}},  // odd, so that work divides unevenly
    {"cuda", "cuda", {}},
    {"cuda_baseline", "cuda", {.baseline_gpu = true}},
};

void report(const std::string& description, const std::string& details) {
  const int earlier = ::testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
  ADD_FAILURE() << description << '\n'
                << (earlier < kDetailedFailures ? details : details.substr(0, details.find('\n')));
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Target& target) { return stream << target.name; }

double tolerance_for(Type type) {
  if (type == Type::F32) return kF32Tolerance;
  return is_quantized(type) ? kIntegerTolerance : kHalfTolerance;
}

void Backends::SetUp() {
  static const DeviceSurvey survey = survey_devices();
  const std::string name = GetParam().device;
  for (const std::string& reason : survey.unavailable) {
    if (reason.starts_with(name + ":")) GTEST_SKIP() << reason;
  }
  device_ = open_device(name, GetParam().options);
  reference_ = open_device("reference");
}

Outcome Backends::run_on(Device& device, Phase phase, const Build& build) {
  Case test(device);
  build(test);
  return test.run(phase);
}

void Backends::expect_alike(const std::string& description, const Outcome& actual, const Outcome& expected) {
  ASSERT_FALSE(expected.results.empty()) << description << " checks nothing";
  std::string faults;
  for (size_t i = 0; i < expected.results.size(); ++i) {
    faults += describe_differences(actual.results[i], expected.results[i]);
  }
  faults += actual.misbehaviour + expected.misbehaviour;
  if (!faults.empty()) report(description, faults + "  steps:\n" + actual.steps);
}

Outcome Backends::run_both(const std::string& description, Phase phase, const Build& build) {
  const std::string title = description + (phase == Phase::decode ? ", decode" : ", prefill");
  try {
    Outcome actual = run_on(*device_, phase, build);
    expect_alike(title, actual, run_on(*reference_, phase, build));
    return actual;
  } catch (const std::exception& error) {
    report(title, fmt::format("  {}", error.what()));
    return {};
  }
}

void Backends::compare(const std::string& description, Phase phase, const Build& build) {
  run_both(description, phase, build);
}

void Backends::compare_fused(const std::string& description, Phase phase, const Build& build) {
  const Outcome outcome = run_both(description, phase, build);
  if (!outcome.results.empty() && outcome.fused_steps == 0) fmt::print("[ UNFUSED  ] {}\n", description);
}

INSTANTIATE_TEST_SUITE_P(, Backends, ::testing::ValuesIn(kTargets), ::testing::PrintToStringParamName());

}  // namespace wayra::harness
