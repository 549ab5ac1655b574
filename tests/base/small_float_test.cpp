#include "base/small_float.h"

#include <gtest/gtest.h>

#include <cmath>

namespace wayra {
namespace {

// IEEE 754's definition, in which 0x7c00 is the first value out of range.
float f16_by_definition(int bits) {
  const int exponent = bits >> 10;
  return std::ldexp(static_cast<float>((bits & 1023) + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
}

TEST(SmallFloat, EveryF16ConvertsExactlyAndEveryTieGoesToEven) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const float value = f16_by_definition(bits);
    const float tie = (value + f16_by_definition(bits + 1)) / 2;
    ASSERT_EQ(from_f16(bits), value);
    ASSERT_EQ(std::bit_cast<uint32_t>(from_f16(bits | 0x8000)), std::bit_cast<uint32_t>(-value));
    ASSERT_EQ(to_f16(value), bits);
    ASSERT_EQ(to_f16(-value), bits | 0x8000);
    ASSERT_EQ(to_f16(std::nextafter(tie, 0.0f)), bits);
    ASSERT_EQ(to_f16(tie), bits + bits % 2);
    ASSERT_EQ(to_f16(std::nextafter(tie, INFINITY)), bits + 1);
  }
}

TEST(SmallFloat, InfinityAndNanSurvive) {
  const auto barely_nan = std::bit_cast<float>(0x7f800001);
  EXPECT_EQ(from_f16(to_f16(-INFINITY)), -INFINITY);
  EXPECT_EQ(from_f16(to_f16(1e30f)), INFINITY);
  EXPECT_TRUE(std::isnan(from_f16(to_f16(barely_nan))));
  EXPECT_TRUE(std::isnan(from_bf16(to_bf16(barely_nan))));
}

}  // namespace
}  // namespace wayra
