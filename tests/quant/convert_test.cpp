#include "quant/convert.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "quant/linear_formats.h"

namespace wayra {
namespace {

std::vector<std::byte> encode(Type type, std::span<const float> values) {
  std::vector<std::byte> blocks(byte_size(type, std::ssize(values)), std::byte{0xff});
  quantize(type, values, blocks.data());
  return blocks;
}

std::vector<float> round_trip(Type type, std::vector<float> values) {
  dequantize(type, encode(type, values).data(), values);
  return values;
}

// Five of the longest blocks, which fill no whole number of tiles.
std::vector<float> gaussian(float mean, float deviation) {
  std::mt19937 random(1);
  std::normal_distribution<float> draw(mean, deviation);
  std::vector<float> values(1280);
  for (float& value : values) value = draw(random);
  return values;
}

double relative_error(Type type, const std::vector<float>& values) {
  const std::vector<float> decoded = round_trip(type, values);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    error += std::pow(decoded[i] - values[i], 2);
    size += std::pow(values[i], 2);
  }
  return std::sqrt(error / size);
}

class BlockFormat : public testing::TestWithParam<Type> {
 protected:
  static double one_part_in_the_codes() {
    int bits = 0;
    visit_affine(GetParam(), [&]<class Format>(Format) { bits = Format::kAffine.bits; });
    return std::ldexp(1, -bits);
  }
};

// An even grid over 32 normal values spans about 4.5 deviations, for an error of 4.5 / sqrt(12) = 1.3 parts.
TEST_P(BlockFormat, ErrorFollowsTheBitsAtAnyScaleAndMean) {
  for (const float deviation : {1e-3f, 0.02f, 1.0f, 1e3f}) {
    for (const float mean : {0.0f, 5 * deviation, -5 * deviation}) {
      EXPECT_LT(relative_error(GetParam(), gaussian(mean, deviation)), 1.5 * one_part_in_the_codes())
          << mean << " +- " << deviation;
    }
  }
}

TEST_P(BlockFormat, ZerosAndConstantsSurvive) {
  const std::vector<float> zeros(256);
  EXPECT_EQ(round_trip(GetParam(), zeros), zeros);
  for (const float value : {0.3f, -0.3f}) EXPECT_LT(relative_error(GetParam(), std::vector(256, value)), 1e-3);
  for (const float value : round_trip(GetParam(), gaussian(0, 1e-35f))) EXPECT_EQ(value, 0);
}

TEST_P(BlockFormat, ABlockDoesNotDependOnItsNeighbours) {
  const std::vector<float> values = gaussian(0, 1);
  const std::vector<std::byte> all = encode(GetParam(), values);
  const std::vector<std::byte> tail = encode(GetParam(), std::span(values).subspan(type_info(GetParam()).block));
  EXPECT_TRUE(std::ranges::equal(std::span(all).last(tail.size()), tail));
}

TEST_P(BlockFormat, WhatCannotBeStoredIsNotPassedOffAsANumber) {
  for (const float fault : {NAN, INFINITY, 1e12f, -1e20f, 3e38f}) {
    std::vector<float> values = gaussian(0, 1);
    values[300] = fault;
    const std::vector<float> decoded = round_trip(GetParam(), values);
    EXPECT_FALSE(all_finite(decoded)) << fault;
    EXPECT_TRUE(all_finite(std::span(decoded).first(256)));
  }
}

template <class... Formats>
auto types_of(FormatList<Formats...> /*formats*/) {
  return testing::ValuesIn(std::vector{Formats::kType...});
}

INSTANTIATE_TEST_SUITE_P(All, BlockFormat, types_of(AffineFormats{}),
                         [](const auto& test) { return std::string(format_as(test.param)); });

TEST(Q8_0, NeverUsesMinus128) {
  const std::vector<std::byte> blocks = encode(Type::Q8_0, gaussian(0, 1));
  for (size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_TRUE(i % format::Q8_0::kBytes < 2 || blocks[i] != std::byte{0x80});
  }
}

}  // namespace
}  // namespace wayra
