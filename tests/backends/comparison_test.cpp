#include "ops/comparison.h"

#include <gtest/gtest.h>

#include <cmath>

namespace wayra::harness {
namespace {

// Three rows of 32: the first of 1e6, the others of 1.
Result three_rows() {
  Result result{"y", {32, 3}, 1e-3, std::vector<double>(96, 1)};
  std::fill_n(result.values.begin(), 32, 1e6);
  return result;
}

TEST(Comparison, SaysWhereTheWrongElementsAre) {
  Result actual = three_rows();
  actual.values[68] = actual.values[69] = 1.5;
  actual.values[72] = 3;
  const std::string text = describe_differences(actual, three_rows());
  for (const char* part : {"y [32, 3]: the worst row's relative error is 0.375", "3 of 96", "axis 0: 4-5, 8\n",
                           "axis 1: 2\n", "first at [4, 2, 0, 0]", "worst at [8, 2, 0, 0]"}) {
    EXPECT_NE(text.find(part), std::string::npos) << part << " is not in\n" << text;
  }
}

TEST(Comparison, AcceptsRoundingButNoDriftOrStrayNan) {
  const auto scaled = [](double factor) {
    Result result = three_rows();
    for (double& value : result.values) value *= factor;
    return result;
  };
  EXPECT_EQ(describe_differences(scaled(1.0005), three_rows()), "");
  EXPECT_NE(describe_differences(scaled(1.002), three_rows()), "");
  EXPECT_NE(describe_differences(scaled(NAN), three_rows()), "");
  EXPECT_NE(describe_differences(three_rows(), scaled(NAN)), "");
  EXPECT_NE(describe_differences(three_rows(), scaled(0)), "");
  EXPECT_EQ(describe_differences(scaled(NAN), scaled(NAN)), "");
}

}  // namespace
}  // namespace wayra::harness
