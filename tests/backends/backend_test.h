#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <memory>
#include <ostream>
#include <string>

#include "backends/case.h"

namespace wayra::harness {

inline constexpr std::array kWeightTypes{Type::F32,  Type::F16,  Type::BF16, Type::Q8_0, Type::Q4_0, Type::Q4_1,
                                         Type::Q5_0, Type::Q5_1, Type::Q4_K, Type::Q5_K, Type::Q6_K};
inline constexpr std::array kPhases{Phase::prefill, Phase::decode};

// Relative errors of a row. The worst of many short rows comes to about twice the usual error.
inline constexpr double kExact = 0;
inline constexpr double kF32Tolerance = 2e-5;      // f32 sums in another order
inline constexpr double kHalfTolerance = 8e-3;     // operands rounded to F16 or BF16
inline constexpr double kIntegerTolerance = 2e-2;  // activations rounded to 8 bits

// For one product with a weight of this type, or attention over a cache of it.
double tolerance_for(Type type);

struct Target {
  const char* name;  // ends each test's name
  const char* device;
  DeviceOptions options;
};

std::ostream& operator<<(std::ostream& stream, const Target& target);

// To add a case, write a TEST_P(Backends, ...) that calls `compare`. It runs on every target that is present.
class Backends : public ::testing::TestWithParam<Target> {
 protected:
  using Build = std::function<void(Case&)>;

  void SetUp() override;

  // Runs what `build` makes on the target and on the reference, and compares the tensors that it checks.
  void compare(const std::string& description, Phase phase, const Build& build);
  void compare(const std::string& description, const Build& build) { compare(description, Phase::prefill, build); }

  // The same, and prints a note if the target ran it as plain ops alone.
  void compare_fused(const std::string& description, Phase phase, const Build& build);

  static Outcome run_on(Device& device, Phase phase, const Build& build);

  // Fails the test unless the results agree.
  static void expect_alike(const std::string& description, const Outcome& actual, const Outcome& expected);

  std::unique_ptr<Device> device_, reference_;

 private:
  Outcome run_both(const std::string& description, Phase phase, const Build& build);
};

}  // namespace wayra::harness
