#include "backends/backend_test.h"

#include "device/registry.h"

namespace wayra::harness {
namespace {

// One fault tends to fail hundreds of cases; later ones of a test get a line each.
constexpr int kDetailedFailures = 3;

}  // namespace

void report(const std::string& description, const std::string& details) {
  const int earlier = ::testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count();
  ADD_FAILURE() << description << '\n'
                << (earlier < kDetailedFailures ? details : details.substr(0, details.find('\n')));
}

std::ostream& operator<<(std::ostream& stream, const Target& target) { return stream << target.name; }

std::optional<std::string> why_missing(const Target& target) {
  static const DeviceSurvey survey = survey_devices();
  for (const std::string& reason : survey.unavailable) {
    if (reason.starts_with(fmt::format("{}:", target.device))) return reason;
  }
  return std::nullopt;
}

void Backends::SetUp() {
  if (const auto reason = why_missing(GetParam())) GTEST_SKIP() << *reason;
  device_ = open_device(GetParam().device, GetParam().options);
  reference_ = open_device("reference");
}

void Backends::expect_alike(const std::string& description, const Outcome& actual, const Outcome& expected) {
  if (const std::string faults = describe_faults(actual, expected); !faults.empty()) report(description, faults);
}

Outcome Backends::run_both(const std::string& description, Phase phase, const Build& build) {
  const std::string title = fmt::format("{}, {}", description, phase);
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
  if (!outcome.results.empty() && outcome.fused_steps.empty()) fmt::print("[ UNFUSED  ] {}\n", description);
}

}  // namespace wayra::harness
