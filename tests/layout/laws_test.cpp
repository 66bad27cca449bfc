// The algebra's laws against brute force. On arbitrary operands an operation must either refuse or be right.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "src/layout/text.hpp"
#include "tests/layout/random_layouts.hpp"

namespace raddle::detail::layout {
namespace {

constexpr int kTrials = 1000;

using Operation = std::function<Layout(const Layout& a, const Layout& b)>;
using Law = std::function<void(const Layout& a, const Layout& b, const Layout& result)>;

// Refusing everything would satisfy any law, so at least `least_percent` of the operands must be accepted.
void check_law(int least_percent, const Operation& operation, const Law& law) {
  RandomLayouts random;
  int accepted = 0;
  for (int trial = 0; trial < kTrials && !testing::Test::HasFailure(); ++trial) {
    const Layout a = random.any();
    const Layout b = random.any(2);
    std::optional<Layout> result;
    try {
      result = operation(a, b);
    } catch (const LayoutError&) {
      continue;
    }
    SCOPED_TRACE(to_string(a) + " and " + to_string(b) + " gave " + to_string(*result));
    law(a, b, *result);
    ++accepted;
  }
  EXPECT_GE(accepted * 100, least_percent * kTrials);
}

std::vector<Int> composed(const Layout& a, const Layout& b) {
  std::vector<Int> result = offsets(b);
  for (Int& offset : result) offset = a(offset);
  return result;
}

TEST(LayoutLaws, EveryFormOfCoordinateNamesTheSameOffset) {
  RandomLayouts random;
  for (int trial = 0; trial < 200; ++trial) {
    const Layout l = random.any();
    SCOPED_TRACE(to_string(l));
    const std::vector<Int> all = offsets(l);
    ASSERT_EQ(size(l), static_cast<Int>(all.size()));
    ASSERT_EQ(cosize(l), distinct(all).back() - distinct(all).front() + 1);
    Int index = 0;
    for (const Int offset : all) {
      const IntTuple coordinate = idx2crd(index, l.shape());
      ASSERT_EQ(l(index), offset);
      ASSERT_EQ(l(coordinate), offset);
      ASSERT_EQ(crd2idx(coordinate, l.shape()), index++);
    }
  }
}

TEST(LayoutLaws, ModesComeBackOutOfAConcatenation) {
  check_law(100, concat<Layout, Layout>, [](const Layout& a, const Layout& b, const Layout& both) {
    EXPECT_EQ(rank(both), 2);
    EXPECT_EQ(depth(both), 1 + std::max(depth(a), depth(b)));
    EXPECT_TRUE(both.mode(0) == a && both.mode(1) == b);
    const Slice column = slice(both, tuple(kAll, size(b) - 1));
    EXPECT_EQ(offsets(column.layout), offsets(a));
    EXPECT_EQ(column.offset, offsets(b).back());
  });
}

TEST(LayoutLaws, CoalesceKeepsTheFunctionAndLeavesNothingToMerge) {
  const auto operation = [](const Layout& a, const Layout&) { return coalesce(a); };
  check_law(100, operation, [](const Layout& a, const Layout&, const Layout& result) {
    EXPECT_EQ(offsets(result), offsets(a));
    EXPECT_LE(depth(result), 1);
    for (int i = 1; i < result.leaf_count(); ++i) {
      EXPECT_GT(std::min(result.extent(i - 1), result.extent(i)), 1);
      EXPECT_NE(result.stride(i), result.extent(i - 1) * result.stride(i - 1));
    }
    EXPECT_EQ(distinct(offsets(filter(a))), distinct(offsets(a)));
  });
}

TEST(LayoutLaws, CompositionIsTheComposedFunction) {
  const auto operation = [](const Layout& a, const Layout& b) { return composition(a, b); };
  check_law(60, operation, [](const Layout& a, const Layout& b, const Layout& result) {
    EXPECT_TRUE(compatible(b.shape(), result.shape()));
    EXPECT_EQ(offsets(result), composed(a, b));
  });
}

TEST(LayoutLaws, ComplementTilesTheSpanExactlyOnce) {
  const auto operation = [](const Layout& a, const Layout& b) { return complement(a, 7 * size(b)); };
  check_law(60, operation, [](const Layout& a, const Layout& b, const Layout& result) {
    const Layout whole = concat(filter(a), result);
    EXPECT_EQ(distinct(offsets(whole)), offsets(make_layout(size(whole))));
    EXPECT_GE(size(whole), 7 * size(b));
    EXPECT_EQ(offsets(result), distinct(offsets(result)));
    const Int period = size(filter(a)) * size(complement(a, 1));
    EXPECT_LT(size(whole) - period, 7 * size(b)) << "one copy fewer would do";
  });
}

TEST(LayoutLaws, RightInverseUndoesTheLayout) {
  const auto operation = [](const Layout& a, const Layout&) { return right_inverse(a); };
  check_law(100, operation, [](const Layout& a, const Layout&, const Layout& result) {
    EXPECT_LE(cosize(result), size(a));
    EXPECT_EQ(composed(a, result), offsets(make_layout(size(result))));
  });
}

TEST(LayoutLaws, LeftInverseIsUndoneByTheLayout) {
  const auto operation = [](const Layout& a, const Layout&) { return left_inverse(a); };
  check_law(60, operation, [](const Layout& a, const Layout&, const Layout& result) {
    EXPECT_EQ(composed(result, a), offsets(make_layout(size(a))));
  });
}

TEST(LayoutLaws, StackedLayoutsAreNeverRefusedAndHaveTheLongestRightInverse) {
  RandomLayouts random;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Layout l = random.injective();
    SCOPED_TRACE(to_string(l));
    ASSERT_NO_THROW(complement(l));
    ASSERT_NO_THROW(left_inverse(l));
    const std::vector<Int> all = offsets(l);
    ASSERT_EQ(std::count(all.begin(), all.end(), size(right_inverse(l))), 0);
  }
}

TEST(LayoutLaws, DivideStartsWithTheTileAndLosesNoElement) {
  const auto operation = [](const Layout& a, const Layout& b) { return logical_divide(a, b); };
  check_law(40, operation, [](const Layout& a, const Layout& tile, const Layout& result) {
    ASSERT_EQ(rank(result), 2);
    EXPECT_EQ(offsets(result.mode(0)), composed(a, tile));
    const Int covered = size(filter(tile)) * size(result.mode(1));
    EXPECT_GE(covered, size(a));
    EXPECT_EQ(distinct(offsets(result)), distinct(composed(a, make_layout(covered))));
  });
}

TEST(LayoutLaws, DividesByModeCutAMatrixIntoBlocks) {
  RandomLayouts random;
  for (int trial = 0; trial < 100; ++trial) {
    const Int rows = 1 + random.below(12);
    const Int height = 1 + random.below(5);
    const Int width = 1 + random.below(5);
    const Layout matrix = make_layout(tuple(rows, 7, 2), tuple(random.below(50), random.below(50), 1000));
    const IntTuple tile = tuple(height, width);
    SCOPED_TRACE(to_string(matrix) + " by " + to_string(tile));
    const Int row = random.below(rows);
    const Int column = random.below(7);
    const Int i = row % height;
    const Int j = column % width;
    const Int tile_i = row / height;
    const Int tile_j = column / width;
    const Int offset = matrix(row, column, 1);
    ASSERT_EQ(logical_divide(matrix, tile)(tuple(i, tile_i), tuple(j, tile_j), 1), offset);
    ASSERT_EQ(zipped_divide(matrix, tile)(tuple(i, j), tuple(tile_i, tile_j, 1)), offset);
    ASSERT_EQ(tiled_divide(matrix, tile)(tuple(i, j), tile_i, tile_j, 1), offset);
    ASSERT_EQ(flat_divide(matrix, tile)(i, j, tile_i, tile_j, 1), offset);
  }
}

TEST(LayoutLaws, ProductPlacesCopiesThatNeverOverlap) {
  const auto operation = [](const Layout& a, const Layout& b) { return logical_product(a, b); };
  check_law(40, operation, [](const Layout& tile, const Layout& pattern, const Layout& result) {
    EXPECT_TRUE(result.mode(0) == tile);
    EXPECT_TRUE(compatible(pattern.shape(), result.mode(1).shape()));
    EXPECT_EQ(offsets(result.mode(1)), composed(complement(tile, size(tile) * cosize(pattern)), pattern));
    EXPECT_EQ(is_injective(result), is_injective(tile) && is_injective(pattern));
  });
}

TEST(LayoutLaws, BlockedAndRakedProductsRegroupTheLogicalOne) {
  check_law(40, blocked_product, [](const Layout& tile, const Layout& pattern, const Layout& blocked) {
    const Layout raked = raked_product(tile, pattern);
    ASSERT_EQ(rank(blocked), std::max(rank(tile), rank(pattern)));
    Layout tiles;
    Layout copies;
    for (int i = 0; i < rank(blocked); ++i) {
      EXPECT_TRUE(raked.mode(i) == select(blocked.mode(i), tuple(1, 0)));
      tiles.append(blocked.mode(i).mode(0));
      copies.append(blocked.mode(i).mode(1));
    }
    EXPECT_EQ(offsets(concat(tiles, copies)), offsets(logical_product(tile, pattern)));
  });
}

// Checks that `narrow` and `wide` cover the same memory, the same number of times.
void expect_same_memory(const Layout& narrow, const Layout& wide, Int factor) {
  std::vector<Int> from_wide;
  for (const Int offset : offsets(wide)) {
    for (Int part = 0; part < factor; ++part) from_wide.push_back(offset * factor + part);
  }
  EXPECT_EQ(size(narrow), size(wide) * factor);
  EXPECT_EQ(distinct(offsets(narrow)), distinct(from_wide));
  EXPECT_TRUE(congruent(narrow.shape(), wide.shape()));
}

TEST(LayoutLaws, RecastsCoverTheSameMemory) {
  for (const Int factor : {2, 4}) {
    const auto widen = [=](const Layout& a, const Layout&) { return upcast(a, factor); };
    check_law(10, widen,
              [=](const Layout& a, const Layout&, const Layout& wide) { expect_same_memory(a, wide, factor); });
    const auto narrow = [=](const Layout& a, const Layout&) { return downcast(a, factor); };
    check_law(35, narrow, [=](const Layout& a, const Layout&, const Layout& l) { expect_same_memory(l, a, factor); });
  }
}

TEST(LayoutLaws, SwizzleXorsOneFieldIntoAnotherAndStaysWithinItsCosize) {
  RandomLayouts random;
  for (int trial = 0; trial < 300; ++trial) {
    const Int bits = random.below(4);
    const Swizzle s(bits, random.below(3), (bits + random.below(3)) * random.one_of({1, -1}));
    const SwizzledLayout l = composition(s, random.injective());
    SCOPED_TRACE(to_string(l));
    const int from = s.base + std::max(s.shift, 0);
    Int index = 0;
    for (const Int offset : offsets(l.layout)) {
      Int expected = offset;
      for (int bit = from; bit < from + s.bits; ++bit) expected ^= ((offset >> bit) & 1) << (bit - s.shift);
      ASSERT_EQ(l(index++), expected);
      ASSERT_EQ(s(expected), offset);
      ASSERT_LT(expected, cosize(l));
    }
  }
}

}  // namespace
}  // namespace raddle::detail::layout
