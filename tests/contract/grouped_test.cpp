// What raddle promises of groups that divide an axis.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <cmath>
#include <cstring>
#include <random>

#include "src/backend/cuda/resources.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/grouped_trial.hpp"

namespace raddle::test {
namespace {

using Numbers = std::vector<std::int64_t>;
constexpr auto kEnds = Groups::Kind::ends;

/// Each pattern matches one kernel for rows, and for K one in each orientation.
std::vector<Target> grouped_families(Device device) {
  return {{device, "cooperative", "cooperative_128x*256x64_2x1"},
          {device, "pingpong", "pingpong_128x*192x64_2x1"},
          {device, "multistage", "multistage_64x64x"}};
}

class Grouped : public OnTarget {
 protected:
  /// In the orders of a training step, so that nothing is repacked.
  static GroupedTrial trial(GroupedCase spec) {
    if (spec.form == Form::depth && !spec.a.packed) spec.a.order = Order::column;
    if (spec.options.kernel.empty()) spec.options.kernel = GetParam().kernel;
    // The wider tile has no registers left for C.
    if (spec.accumulate && spec.options.kernel.starts_with("pingpong")) spec.options.kernel = "pingpong_128x128x64_2x1";
    return {device(), std::move(spec)};
  }
  static testing::AssertionResult passes(const GroupedCase& spec) { return trial(spec).passes(); }

  static testing::AssertionResult both_passes_pass(GroupedCase spec) {
    const testing::AssertionResult forward = passes(spec);
    spec.form = Form::depth;
    return forward ? passes(spec) : forward;
  }
};
RADDLE_ON(Cpu, Grouped, unforced(Device::cpu()));
RADDLE_ON(Sim, Grouped, grouped_families(Device::sim()));
RADDLE_ON(Cuda, Grouped, grouped_families(Device::cuda()));

TEST_P(Grouped, NeedsNoPaddingAndTakesEmptyGroupsAnywhere) {
  for (const Numbers& sizes : {Numbers{1, 127, 129, 0, 3}, {0, 33, 0, 0, 32, 0}, {0, 0, 0}}) {
    EXPECT_TRUE(both_passes_pass({.numbers = sizes}));
  }
  EXPECT_TRUE(both_passes_pass({.numbers = {162, 0, 2577, 446, 0, 83}, .n = 24, .k = 40}));
}

TEST_P(Grouped, TakesEveryWidthOfTile) {
  Numbers sizes;
  for (std::int64_t size = 7; size <= 262; size += 15) sizes.push_back(size);
  EXPECT_TRUE(both_passes_pass({.numbers = sizes, .n = 16, .k = 72}));
}

TEST_P(Grouped, RowsOfNoGroupAreZeroWithoutTheBias) {
  EXPECT_TRUE(passes({.numbers = {40, 0, 60}, .tokens = 256, .bias = true}));
  EXPECT_TRUE(passes({.numbers = {0, 0, 0}, .tokens = 300, .bias = true}));
  EXPECT_TRUE(passes({.numbers = {}, .tokens = 70, .bias = true}));
  EXPECT_TRUE(both_passes_pass({.numbers = {}, .tokens = 70}));
  EXPECT_TRUE(both_passes_pass({.numbers = {30, 50, 50, 120},
                                .kind = Groups::Kind::borders,
                                .tokens = 140,
                                .ranges = {{30, 50}, {50, 50}, {50, 120}}}));
}

TEST_P(Grouped, NanInANeighbourOrInTheTailNeverLeaks) {
  for (const Form form : {Form::rows, Form::depth}) {
    for (const Numbers& sizes : {Numbers{100, 28}, {100, 0}}) {
      GroupedTrial call = trial({.form = form, .numbers = sizes, .tokens = 128});
      call.a.for_each([&](Index at) {
        if ((form == Form::rows ? at.row : at.column) >= 100) call.a.set(at, NAN);
      });
      call.b.for_each([&](Index at) {
        if (form == Form::rows ? at.batch == 1 : at.row >= 100) call.b.set(at, NAN);
      });
      EXPECT_TRUE(call.passes());
    }
  }
}

TEST_P(Grouped, AccumulatingLeavesAnEmptyGroupUntouched) {
  GroupedTrial call = trial({.form = Form::depth, .numbers = {0, 70, 0, 0, 5}, .d = {DType::f32}, .accumulate = true});
  call.d.set({2, 1, 1}, -0.0);
  ASSERT_TRUE(call.passes());
  EXPECT_TRUE(std::signbit(call.d.get({2, 1, 1})));
  EXPECT_TRUE(passes({.form = Form::depth, .numbers = {0, 0}, .d = {DType::f32}, .accumulate = true}));
}

TEST_P(Grouped, ClustersNeverStraddleGroups) {
  // An odd number of tiles each way, so that a cluster of 2 is left over in every group.
  const std::int64_t side = on(Device::cuda()) ? 11 * 128 : 3 * 128;
  EXPECT_TRUE(passes({.numbers = {side, side}, .n = side, .k = 8}));
  EXPECT_TRUE(passes({.form = Form::depth, .numbers = {3, 5}, .n = side, .k = side}));
}

TEST_P(Grouped, BadNumbersAreClampedAndReported) {
  constexpr std::int64_t kHuge = INT64_MAX;
  EXPECT_TRUE(both_passes_pass(
      {.numbers = {64, 32, 128}, .kind = kEnds, .tokens = 256, .ranges = {{0, 64}, {64, 64}, {64, 128}}, .report = 2}));
  EXPECT_TRUE(
      both_passes_pass({.numbers = {-1, 64}, .kind = kEnds, .tokens = 256, .ranges = {{0, 0}, {0, 64}}, .report = 1}));
  EXPECT_TRUE(both_passes_pass(
      {.numbers = {64, 300}, .kind = kEnds, .tokens = 256, .ranges = {{0, 64}, {64, 256}}, .report = 2}));
  EXPECT_TRUE(both_passes_pass({.numbers = {9, -kHuge, kHuge, kHuge},
                                .tokens = 40,
                                .ranges = {{0, 9}, {9, 9}, {9, 40}, {40, 40}},
                                .report = 2,
                                .index = {.dtype = DType::i64, .step = -2}}));
  EXPECT_TRUE(both_passes_pass({.numbers = {0, 5}, .tokens = 0, .ranges = {{0, 0}, {0, 0}}, .report = 2}));
  EXPECT_TRUE(passes(
      {.form = Form::masked, .numbers = {5, 41, -3}, .tokens = 40, .ranges = {{0, 5}, {0, 40}, {0, 0}}, .report = 2}));
}

TEST_P(Grouped, MaskedGroupsLeaveTheirSpareRowsAlone) {
  EXPECT_TRUE(passes({.form = Form::masked, .numbers = {3, 0, 270, 129}, .tokens = 270, .k = 72, .bias = true}));
}

TEST_P(Grouped, TakesThousandsOfGroups) {
  std::minstd_rand random(5);
  Numbers sizes(on(Device::sim()) ? 4096 : 65536);
  for (std::int64_t& size : sizes) size = random() % 128 == 0 ? static_cast<std::int64_t>(random() % 40) : 0;
  EXPECT_TRUE(passes({.numbers = sizes, .n = 8, .k = 8}));
  EXPECT_TRUE(passes({.form = Form::depth, .numbers = sizes, .n = 8, .k = 8, .d = {DType::f32}, .accumulate = true}));
}

TEST_P(Grouped, TakesAnyWidthOrderAndAlignment) {
  const Storage odd{.offset = 1, .packed = true};
  for (const auto& [n, k] : {std::pair{1, 4}, {4, 1025}, {1025, 1}}) {
    EXPECT_TRUE(both_passes_pass({.numbers = {5, 0, 30}, .tokens = 37, .n = n, .k = k, .a = odd, .b = odd, .d = odd}));
  }
  EXPECT_TRUE(passes({.form = Form::columns, .numbers = {5, 0, 131}, .tokens = 144, .bias = true}));
  EXPECT_TRUE(passes({.numbers = {5, 0, 131}, .a = {.line_step = 0}, .b = {.order = Order::column}}));
}

TEST_P(Grouped, FinishesOnAnyNumberOfSms) {
  for (const int limit : {2, 3}) {
    EXPECT_TRUE(both_passes_pass({.numbers = {300, 0, 17, 530}, .n = 264, .k = 24, .options = {.sm_limit = limit}}));
  }
}

/// Whatever kernel the planner picks.
class Routed : public OnTarget {};
RADDLE_ON(Cpu, Routed, unforced(Device::cpu()));
RADDLE_ON(Sim, Routed, unforced(Device::sim()));
RADDLE_ON(Cuda, Routed, unforced(Device::cuda()));

TEST_P(Routed, TakesEveryType) {
  for (const DType type : {DType::f16, DType::f32}) {
    for (const Form form : {Form::rows, Form::depth}) {
      const GroupedCase spec{.form = form,
                             .numbers = {9, 0, 20},
                             .tokens = 33,
                             .a = {type},
                             .b = {type},
                             .d = {type},
                             .options = {.sm_limit = 1}};
      EXPECT_TRUE(GroupedTrial(device(), spec).passes());
    }
  }
}

TEST_P(Routed, ARowsBitsDependOnNeitherItsPlaceNorOtherGroups) {
  const auto first_row = [](const Numbers& sizes, int sm_limit) {
    GroupedTrial call(device(), {.numbers = sizes, .n = 64, .k = 520, .d = {DType::f32}});
    const std::int64_t row = sizes[0] + sizes[1] - 1;
    for (std::int64_t k = 0; k < call.spec.k; ++k)
      call.a.set({0, row, k}, std::sin(static_cast<double>(k)) * std::exp2(k % 9));
    call.upload();
    call.launch({.sm_limit = sm_limit, .batch_invariant = true});
    call.d.download();
    std::vector<double> values;
    values.reserve(static_cast<std::size_t>(call.spec.n));
    for (std::int64_t column = 0; column < call.spec.n; ++column) values.push_back(call.d.get({0, row, column}));
    return values;
  };
  const std::vector<double> alone = first_row({0, 1, 0}, 0);
  EXPECT_THAT(alone, testing::Each(testing::Ne(0)));
  EXPECT_EQ(first_row({3, 17, 9}, 0), alone);
  EXPECT_EQ(first_row({250, 257, 300}, 3), alone);
}

TEST_P(Routed, OneGraphFollowsNewSizes) {
  if (!on(Device::cuda())) GTEST_SKIP() << "only a GPU has graphs";
  const detail::cuda::Stream stream;
  for (const Form form : {Form::rows, Form::depth}) {
    GroupedTrial call(device(), {.form = form, .numbers = {64, 64, 64, 64}});
    const detail::cuda::Graph graph(stream, [&] { call.launch({.stream = stream.get()}); });
    for (const Numbers& sizes : {Numbers{64, 64, 64, 64}, {0, 256, 0, 0}, {0, 0, 0, 0}}) {
      call.set_sizes(sizes);
      call.d.fill(NAN);
      call.upload();
      graph.launch(stream);
      stream.synchronize();
      EXPECT_TRUE(call.check());
    }
  }
}

TEST_P(Routed, NeverReadsAnEmptyExpertsWeights) {
  if (on(Device::cuda())) GTEST_SKIP() << "needs pages that cannot be read";
  constexpr std::int64_t kSide = 256;
  constexpr std::size_t kBytes = kSide * kSide * 2;
  GroupedTrial call(device(), {.numbers = {20, 0, 150}, .tokens = 180, .n = kSide, .k = kSide, .b = {.packed = true}});
  const Memory pages(device(), 3 * kBytes);
  std::memcpy(pages.data(), call.b.element({}), 3 * kBytes);
  ASSERT_EQ(mprotect(pages.data() + kBytes, kBytes, PROT_NONE), 0);
  View weights = call.view(call.b);
  weights.data = pages.data();
  call.upload();
  grouped_gemm(call.a.view(), weights, call.d.view(), call.groups());
  EXPECT_TRUE(call.check());
}

}  // namespace
}  // namespace raddle::test
