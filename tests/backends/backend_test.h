#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <memory>
#include <optional>
#include <ostream>
#include <string>

#include "ops/checker.h"

namespace wayra::harness {

inline const std::vector<Type> kWeightTypes = weight_types();

struct Target {
  const char* name;  // ends each test's name
  const char* device;
  DeviceOptions options;
};

inline constexpr Target kTargets[] = {
    {"cpu", "cpu", {.threads = 3}},  // odd, so that work divides unevenly
    {"cuda", "cuda", {}},
    {"cuda_baseline", "cuda", {.baseline_gpu = true}},
};

std::ostream& operator<<(std::ostream& stream, const Target& target);
std::optional<std::string> why_missing(const Target& target);

// Fails the current test.
void report(const std::string& description, const std::string& details);

// For the tests of one back end's own kernels. Cases for every device belong in src/ops/cases.
class Backends : public ::testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  // Runs what `build` makes on the target and on the reference, and compares the tensors that it checks.
  void compare(const std::string& description, Phase phase, const Build& build);
  void compare(const std::string& description, const Build& build) { compare(description, Phase::prefill, build); }

  // The same, and prints a note if the target ran it as plain ops alone.
  void compare_fused(const std::string& description, Phase phase, const Build& build);

  // Fails the test unless the results agree.
  static void expect_alike(const std::string& description, const Outcome& actual, const Outcome& expected);

  std::unique_ptr<Device> device_, reference_;

 private:
  Outcome run_both(const std::string& description, Phase phase, const Build& build);
};

}  // namespace wayra::harness
