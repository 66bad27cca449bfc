// The boxes in which a launch asks the copy engine for its operands.
#include "src/plan/launch.hpp"

#include <gmock/gmock.h>

#include <array>
#include <vector>

#include "src/plan/planner.hpp"
#include "tests/plan/problems.hpp"

namespace raddle::detail {
namespace {

using testing::ElementsAre;

class Recorder final : public Launcher {
 public:
  std::vector<TensorMapSpec> maps;

  TensorMap encode(const TensorMapSpec& spec) override {
    maps.push_back(spec);
    return {};
  }
  void launch(const Step& /*step*/, const void* /*params*/, std::size_t /*params_bytes*/) override {}
};

/// The lines in a box of each tensor map of the caller's A, which has `m` rows.
std::vector<std::uint32_t> box_lines_of_a(std::int64_t m, const char* kernel, const char* orders = "rcr") {
  alignas(16) std::array<std::array<std::byte, 16>, 3> memory{};  // only the addresses are used
  const StepList steps =
      make_steps(problem_of(m, 4096, 512, orders), h100(), {.kernel = kernel, .schedule = {.split = Split::none}});
  Recorder recorder;
  launch_steps(steps, {.a = memory[0].data(), .b = memory[1].data(), .d = memory[2].data()}, recorder);
  std::vector<std::uint32_t> lines;
  for (const TensorMapSpec& map : recorder.maps) {
    if (map.base == memory[0].data()) lines.push_back(map.box[1]);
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

TEST(Boxes, AFlexibleKernelLoadsNoMoreThanItsWidestTile) {
  EXPECT_THAT(box_lines_of_a(40, "128x72to128x64_1x1*_ba_"), ElementsAre(40));
  EXPECT_THAT(box_lines_of_a(37, "128x72to128x64_1x1*_ba_"), ElementsAre(40, 37));
}

TEST(Boxes, LinesAlongMAreNeverShortened) {
  EXPECT_THAT(box_lines_of_a(80, "cooperative_128x128x64_1x1*_ab_", "ccr"), ElementsAre(64));
}

}  // namespace
}  // namespace raddle::detail
