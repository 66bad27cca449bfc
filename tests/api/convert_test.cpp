#include "src/core/convert.hpp"

#include <gtest/gtest.h>

namespace raddle::detail {
namespace {

/// Each finite value must come back, and the floats around each midpoint must go to the nearer or the even neighbour.
template <class Widen, class Narrow>
void check_every_value(unsigned infinity, Widen widen, Narrow narrow) {
  const auto value_of = [&](unsigned bits) { return widen(static_cast<std::uint16_t>(bits)); };
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const float value = value_of(bits);
    const float gap = bits + 1 < infinity ? value_of(bits + 1) - value : value - value_of(bits - 1);
    const float middle = value + gap / 2;
    ASSERT_EQ(narrow(value), bits);
    ASSERT_EQ(narrow(-value), bits | 0x8000U);
    ASSERT_EQ(value_of(bits | 0x8000U), -value);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(narrow(middle), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(value_of(infinity), INFINITY);
  EXPECT_EQ(narrow(INFINITY), infinity);
  EXPECT_EQ(narrow(std::numeric_limits<float>::max()), infinity);
  EXPECT_TRUE(std::isnan(value_of(infinity + 1)));
  EXPECT_TRUE(std::isnan(widen(narrow(std::bit_cast<float>(0xff800001U)))));
}

TEST(Convert, F16) {
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const int exponent = bits >> 10;
    const double value = exponent == 0 ? std::ldexp(bits, -24) : std::ldexp(1024 + bits % 1024, exponent - 25);
    ASSERT_EQ(f16_to_float(static_cast<std::uint16_t>(bits)), value);
  }
  check_every_value(0x7c00, f16_to_float, float_to_f16);
}

TEST(Convert, Bf16) {
  EXPECT_EQ(bf16_to_float(0x3fc0), 1.5F);
  check_every_value(0x7f80, bf16_to_float, float_to_bf16);
}

TEST(Convert, Tf32KeepsNanAndOverflowsToInfinity) {
  EXPECT_TRUE(std::isnan(round_to_tf32(std::bit_cast<float>(0x7f800001U))));
  EXPECT_TRUE(std::isnan(round_to_tf32(std::bit_cast<float>(0xffffffffU))));
  EXPECT_EQ(round_to_tf32(std::numeric_limits<float>::lowest()), -INFINITY);
}

TEST(Convert, IntegersRoundToEvenAndSaturate) {
  EXPECT_EQ(round_to_integer<std::int32_t>(2.5), 2);
  EXPECT_EQ(round_to_integer<std::int32_t>(-3.5), -4);
  EXPECT_EQ(round_to_integer<std::int32_t>(2147483647.5), INT32_MAX);
  EXPECT_EQ(round_to_integer<std::int32_t>(-INFINITY), INT32_MIN);
  EXPECT_EQ(round_to_integer<std::int32_t>(NAN), 0);
}

TEST(Convert, Fp8HasTheOcpValuesAndRoundsToEven) {
  EXPECT_EQ(fp8_to_float(DType::e4m3, 0x7e), 448);
  EXPECT_EQ(fp8_to_float(DType::e4m3, 0x81), -0x1p-9);
  EXPECT_TRUE(std::isnan(fp8_to_float(DType::e4m3, 0xff)));
  EXPECT_EQ(fp8_to_float(DType::e5m2, 0x7b), 57344);
  EXPECT_EQ(fp8_to_float(DType::e5m2, 0x7c), INFINITY);
  for (const auto& [type, largest] : {std::pair{DType::e4m3, 0x7e}, std::pair{DType::e5m2, 0x7b}}) {
    EXPECT_EQ(float_to_fp8(type, -INFINITY), 0x80 | largest);
    for (std::uint8_t bits = 0; bits < static_cast<std::uint8_t>(largest); ++bits) {
      const float low = fp8_to_float(type, bits);
      const float middle = (low + fp8_to_float(type, bits + 1)) / 2;
      EXPECT_EQ(float_to_fp8(type, low), bits);
      EXPECT_EQ(float_to_fp8(type, std::nextafter(middle, 0.0F)), bits);
      EXPECT_EQ(float_to_fp8(type, middle), bits + bits % 2);
      EXPECT_EQ(float_to_fp8(type, std::nextafter(middle, 1e9F)), bits + 1);
    }
  }
}

}  // namespace
}  // namespace raddle::detail
