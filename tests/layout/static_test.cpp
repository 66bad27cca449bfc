// Layouts as kernels use them: built in constant expressions and evaluated by at<>.
#include <gtest/gtest.h>

#include <set>
#include <type_traits>

#include "raddle/layout/layout.hpp"

namespace raddle::detail::layout {
namespace {

template <int Rows>
struct Tile {
  static constexpr Layout kPlain = make_layout(tuple(Rows, tuple(64, 2)), tuple(64, tuple(1, Rows * 64)));
  static constexpr SwizzledLayout kSwizzled = composition(Swizzle{3, 3, 3}, kPlain);
};

constexpr Layout kTile = Tile<128>::kPlain;
static_assert(size(kTile) == 16384 && cosize(kTile) == 16384 && rank(kTile) == 2 && depth(kTile) == 2);
static_assert(kTile(3, 65) == 8385 && kTile(3, tuple(1, 1)) == 8385 && at<kTile>(3, 65) == 8385);
static_assert(kTile.mode(1) == make_layout(tuple(64, 2), tuple(1, 8192)));
static_assert(coalesce(composition(kTile, right_inverse(kTile))) == make_layout(16384));
static_assert(left_inverse(kTile) == right_inverse(kTile));
static_assert(downcast(upcast(kTile, 8), 8) == kTile);
static_assert(slice(kTile, tuple(kAll, 65)).offset == 8193);
static_assert(zipped_divide(kTile, by_mode(make_layout(8, 2), 16)).mode(0) == make_layout(tuple(8, 16), tuple(128, 1)));
static_assert(coalesce(tile_to_shape(make_layout(tuple(8, 64), tuple(64, 1)), tuple(128, 128))) == coalesce(kTile));
static_assert(cosize(Tile<128>::kSwizzled) == 16384);
static_assert(Swizzle{3, 4, 3}(0x380U) == 0x3f0U && Swizzle{0, 4, 3}(0x380) == 0x380);
static_assert(make_layout(tuple(65537, 32768, 64))(65536, 32767, 63) == 65537LL * 32768 * 64 - 1);

// Whether complement((2,2):(1,Stride)) is a constant expression.
template <Int Stride>
constexpr bool kComplementCompiles = requires {
  typename std::integral_constant<Int, size(complement(make_layout(tuple(2, 2), tuple(1, Stride))))>;
};
static_assert(kComplementCompiles<4> && !kComplementCompiles<1> && !kComplementCompiles<3>);

// Goes past the end of each mode too, where a tile overhangs.
template <const auto& L>
void expect_at_agrees() {
  for (int index = 0; index < size(L) + 9; ++index) ASSERT_EQ(at<L>(index), L(index)) << index;
  for (int i = 0; i < size(L.mode(0)) + 3; ++i) {
    for (int j = 0; j < size(L.mode(1)) + 3; ++j) ASSERT_EQ(at<L>(i, j), L(i, j)) << i << ", " << j;
  }
}

TEST(StaticLayout, AtAgreesWithTheRunTimeEvaluation) {
  static constexpr Layout kOdd =
      make_layout(tuple(tuple(3, 1, 5), tuple(2, 3, 1)), tuple(tuple(7, 9, 0), tuple(1, 2, 40)));
  static constexpr SwizzledLayout kUpwards = composition(Swizzle{2, 1, -3}, kOdd);
  static constexpr SwizzledLayout kIdentity = composition(Swizzle{0, 4, 3}, kOdd);
  static constexpr SwizzledLayout kBlocks = zipped_divide(Tile<8>::kSwizzled, tuple(4, 16));
  expect_at_agrees<kOdd>();
  expect_at_agrees<kUpwards>();
  expect_at_agrees<kIdentity>();
  expect_at_agrees<kBlocks>();
  expect_at_agrees<Tile<8>::kPlain>();
  expect_at_agrees<Tile<8>::kSwizzled>();
}

TEST(StaticLayout, AtTakesOneIndexForEachMode) {
  static constexpr Layout kStages = make_ordered_layout(tuple(4, 8, 3), tuple(1, 0, 2));
  EXPECT_EQ(at<kStages>(3, 5, 2), 3 * 8 + 5 + 2 * 32);
}

TEST(StaticLayout, TheSwizzleSpreadsAColumnOverAllBanks) {
  for (int column = 0; column < 128; column += 8) {
    std::set<int> groups_of_banks;  // 16 bytes, or 8 halves, each
    for (int row = 0; row < 8; ++row) groups_of_banks.insert(at<Tile<128>::kSwizzled>(row, column) / 8 % 8);
    EXPECT_EQ(groups_of_banks.size(), 8U) << "column " << column;
  }
}

}  // namespace
}  // namespace raddle::detail::layout
