#include "quant/convert.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "base/error.h"
#include "base/simd_targets.h"
#include "quant/block_format.h"
// Highway comes after the choice of targets.
#include <hwy/targets.h>

namespace wayra {
namespace {

std::vector<std::byte> encode(Type type, std::span<const float> values, std::span<const float> importance = {}) {
  std::vector<std::byte> blocks(byte_size(type, std::ssize(values)), std::byte{0xff});
  quantize(type, values, blocks.data(), importance);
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

class Encoder : public testing::TestWithParam<Type> {
 protected:
  static double one_part_in_the_codes() { return std::ldexp(1, -block_format(GetParam()).affine.bits); }
};

// An even grid over 32 normal values spans about 4.5 deviations, for an error of 4.5 / sqrt(12) = 1.3 parts.
TEST_P(Encoder, ErrorFollowsTheBitsAtAnyScaleAndMean) {
  for (const float deviation : {1e-3f, 0.02f, 1.0f, 1e3f}) {
    for (const float mean : {0.0f, 5 * deviation, -5 * deviation}) {
      EXPECT_LT(relative_error(GetParam(), gaussian(mean, deviation)), 1.5 * one_part_in_the_codes())
          << mean << " +- " << deviation;
    }
  }
}

TEST_P(Encoder, ZerosAndConstantsSurvive) {
  const std::vector<float> zeros(256);
  EXPECT_EQ(round_trip(GetParam(), zeros), zeros);
  for (const float value : {0.3f, -0.3f}) EXPECT_LT(relative_error(GetParam(), std::vector(256, value)), 1e-3);
  for (const float value : round_trip(GetParam(), gaussian(0, 1e-35f))) EXPECT_EQ(value, 0);
}

TEST_P(Encoder, ABlockDoesNotDependOnItsNeighbours) {
  const std::vector<float> values = gaussian(0, 1);
  const std::vector<std::byte> all = encode(GetParam(), values);
  const std::vector<std::byte> tail = encode(GetParam(), std::span(values).subspan(type_info(GetParam()).block));
  EXPECT_TRUE(std::ranges::equal(std::span(all).last(tail.size()), tail));
}

TEST_P(Encoder, WhatCannotBeStoredIsNotPassedOffAsANumber) {
  for (const float fault : {NAN, INFINITY, 1e12f, -1e20f, 3e38f}) {
    std::vector<float> values = gaussian(0, 1);
    values[300] = fault;
    const std::vector<float> decoded = round_trip(GetParam(), values);
    EXPECT_FALSE(all_finite(decoded)) << fault;
    EXPECT_FALSE(quantize(GetParam(), values, encode(GetParam(), values).data())) << fault;
    EXPECT_TRUE(all_finite(std::span(decoded).first(256)));
  }
}

// Every eighth value matters a hundred times more.
std::vector<float> uneven_importance(float unit) {
  std::vector<float> importance(1280, unit);
  for (size_t i = 0; i < importance.size(); i += 8) importance[i] *= 100;
  return importance;
}

TEST_P(Encoder, ImportantValuesGetLessErrorAtAnyUnit) {
  const std::vector<float> values = gaussian(0, 1);
  const auto weighted_error = [&](std::span<const float> importance) {
    std::vector<float> decoded(values.size());
    dequantize(GetParam(), encode(GetParam(), values, importance).data(), decoded);
    double error = 0;
    for (size_t i = 0; i < values.size(); ++i) error += std::pow(decoded[i] - values[i], 2) * (i % 8 == 0 ? 100 : 1);
    return error;
  };
  for (const float unit : {1e-20f, 1.0f, 1e30f})
    EXPECT_LT(weighted_error(uneven_importance(unit)), 0.9 * weighted_error({}));
  // An expert that no token reached.
  EXPECT_LT(weighted_error(uneven_importance(0)), 1.3 * weighted_error({}));
}

TEST_P(Encoder, EveryInstructionSetGivesTheSameBytes) {
  const std::vector<float> values = gaussian(0.1f, 1);
  const auto both = [&] {
    return std::pair(encode(GetParam(), values), encode(GetParam(), values, uneven_importance(1)));
  };
  const auto expected = both();
  for (const int64_t set : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(set);
    EXPECT_TRUE(both() == expected) << hwy::TargetName(set);
  }
  hwy::SetSupportedTargetsForTest(0);
}

std::vector<Type> written_formats() {
  std::vector<Type> types;
  for (const TypeInfo& info : all_types()) {
    if (is_quantized(info.type) && can_quantize(info.type)) types.push_back(info.type);
  }
  return types;
}

TEST(Quantize, NamesATypeThatItCannotWrite) { EXPECT_THROW(encode(Type::IQ2_XS, gaussian(0, 1)), Error); }

INSTANTIATE_TEST_SUITE_P(All, Encoder, testing::ValuesIn(written_formats()),
                         [](const auto& test) { return std::string(format_as(test.param)); });

TEST(Q8_0, NeverUsesMinus128) {
  const std::vector<std::byte> blocks = encode(Type::Q8_0, gaussian(0, 1));
  for (size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_TRUE(i % type_info(Type::Q8_0).bytes < 2 || blocks[i] != std::byte{0x80});
  }
}

}  // namespace
}  // namespace wayra
