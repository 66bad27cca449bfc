// The boxes in which a launch asks TMA for its operands.
#include <gmock/gmock.h>

#include <vector>

#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "tests/plan/problems.hpp"

namespace raddle::detail {
namespace {

using testing::ElementsAre;

/// The lines in a box of each tensor map of the caller's A, which has `m` rows.
std::vector<std::uint32_t> box_lines_of_a(std::int64_t m, const char* kernel, const char* orders = "rcr") {
  const Plan plan = plan_of(
      assemble(problem_of(m, 4096, 512, orders), h100(), {.kernel = kernel, .schedule = {.split = Split::none}}));
  std::vector<std::uint32_t> lines;
  for (const Launch::MapBinding& map : plan.launches.back().maps) {
    if (map.place.slot == Buffer::a) lines.push_back(map.spec.box[1]);
  }
  return lines;
}

TEST(Boxes, TheOneAcrossAnEdgeHasOnlyTheLinesInside) {
  EXPECT_THAT(box_lines_of_a(128, "64x64x64_1x2*_ba_"), ElementsAre(64));
  EXPECT_THAT(box_lines_of_a(80, "64x64x64_1x2*_ba_"), ElementsAre(64, 16));
  EXPECT_THAT(box_lines_of_a(1, "64x16x128_1x1*_ba_"), ElementsAre(16, 1));
}

TEST(Boxes, EachBlockOfAMulticastHasItsOwn) {
  EXPECT_THAT(box_lines_of_a(96, "64x128x64_1x2*_ab_"), ElementsAre(32));
  EXPECT_THAT(box_lines_of_a(100, "64x128x64_1x2*_ab_"), ElementsAre(32, 4));
}

TEST(Boxes, ADynamicNKernelLoadsNoMoreThanItsWidestTile) {
  EXPECT_THAT(box_lines_of_a(40, "128x72to128x64_1x1*_ba_"), ElementsAre(40));
  EXPECT_THAT(box_lines_of_a(37, "128x72to128x64_1x1*_ba_"), ElementsAre(40, 37));
}

TEST(Boxes, LinesAlongMAreNeverShortened) {
  EXPECT_THAT(box_lines_of_a(80, "cooperative_128x128x64_1x1*_ab_", "ccr"), ElementsAre(64));
}

}  // namespace
}  // namespace raddle::detail
