// Splits, rasters, SM limits, and the promises about bits. Graphs, streams and threads are in tests/cuda.
#include <cstring>

#include "kernels/gemm/reduction/counter.cuh"
#include "src/backend/sim/backend.hpp"
#include "src/ops/gemm/lower.hpp"
#include "src/ops/gemm/planner/planner.hpp"
#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

constexpr Split kSplits[] = {Split::none,    Split::serial,   Split::parallel,
                             Split::cluster, Split::stream_k, Split::hybrid};

class Scheduling : public OnTarget {
 protected:
  /// Six tiles, of five steps or more.
  static Case six_tiles(Schedule schedule, int sm_limit = 0) {
    return {.m = 200, .n = 264, .k = 300, .options = {.sm_limit = sm_limit, .schedule = schedule}};
  }

  /// The split must really cut K, and be right with an epilogue that would show if it ran twice.
  static void check_split(Schedule schedule, int sm_limit = 0) {
    Case in_place = six_tiles(schedule, sm_limit);
    in_place.c_is_d = true;
    Trial call = trial(with_addends(in_place));
    EXPECT_GT(call.assembly().gemm.value().schedule.shares, 0) << describe(call.spec);
    EXPECT_TRUE(call.passes());
  }

  static testing::AssertionResult works_or_is_refused(const Case& spec) {
    Trial call = trial(spec);
    try {
      std::ignore = call.assembly();
    } catch (const Error&) {
      return call.is_refused(Error::Kind::no_kernel);
    }
    return call.passes();
  }
};
RADDLE_ON_EVERY_FAMILY(Scheduling);

TEST_P(Scheduling, SerialSplit) {
  for (const int slices : {2, 3, 5}) check_split({Split::serial, slices});
  check_split({Split::serial, 4}, 2);
}

TEST_P(Scheduling, AWorkspaceFullOfCountersInUseIsLikeAnyOther) {
  for (const auto word : {detail::CounterCode::word(1, 0), detail::CounterCode::word(2, 2)}) {
    Case in_place = six_tiles({Split::serial, 3});
    in_place.c_is_d = true;
    Trial call = trial(with_addends(in_place));
    const std::size_t bytes = plan_of(call.assembly()).workspace_bytes;
    Tensor workspace(device(), {DType::i64}, {0, 1, static_cast<std::int64_t>(bytes / sizeof word)});
    workspace.for_each([&](Index at) { std::memcpy(workspace.element(at), &word, sizeof word); });
    workspace.upload();
    call.spec.options.workspace = workspace.view().data;
    call.spec.options.workspace_bytes = bytes;
    EXPECT_TRUE(call.passes());
  }
}

TEST_P(Scheduling, ParallelSplit) {
  for (const int slices : {2, 5}) check_split({Split::parallel, slices});
  check_split({Split::parallel, 3}, 2);
}

TEST_P(Scheduling, ClusterSplit) {
  if (!hopper()) GTEST_SKIP() << "clusters need sm_90";
  check_split({Split::cluster, 2});
  for (const int slices : {3, 4, 5}) EXPECT_TRUE(works_or_is_refused(six_tiles({Split::cluster, slices})));
}

TEST_P(Scheduling, StreamK) {
  check_split({Split::stream_k}, 4);
  check_split({Split::stream_k}, 5);
  EXPECT_TRUE(passes(six_tiles({Split::stream_k})));
}

TEST_P(Scheduling, Hybrid) {
  for (const int slices : {1, 2}) check_split({Split::hybrid, slices}, 4);
}

TEST_P(Scheduling, SplitsKeepInt32SumsAndBatchesApart) {
  for (const Split split : {Split::serial, Split::parallel, Split::stream_k}) {
    Trial call = trial(with_inputs(DType::i8, {.m = 20, .n = 24, .k = 1041, .batch = 3, .d = {DType::i32}}));
    call.spec.options.schedule.split = split;
    call.a.fill(127);
    call.b.for_each([&](Index at) { call.b.set(at, at.column == at.batch ? 127 : call.b.get(at)); });
    EXPECT_TRUE(call.passes());
  }
}

TEST_P(Scheduling, AnyForcedSplitWorksOrIsRefusedBeforeLaunch) {
  for (const Split split : kSplits) {
    for (const auto& [k, slices] : {std::pair{64, 16}, {0, 0}, {0, 2}, {1, 1}, {65, 2}, {200, 0}, {200, INT32_MAX}}) {
      EXPECT_TRUE(works_or_is_refused({.m = 20, .n = 24, .k = k, .options = {.schedule = {split, slices}}}));
    }
  }
}

TEST_P(Scheduling, EveryRasterCoversEveryTile) {
  for (const Raster raster : {Raster::along_m, Raster::along_n}) {
    for (const int group : {1, 2, INT32_MAX}) {
      EXPECT_TRUE(passes({.m = 520, .n = 260, .k = 16, .options = {.schedule = {Split::none, 0, raster, group}}}));
    }
  }
}

TEST_P(Scheduling, SmLimitBoundsEveryLaunch) {
  for (const int limit : {1, 2, 7, 131}) {
    for (const Split split : {Split::automatic, Split::stream_k}) {
      Case spec = six_tiles({split}, limit);
      spec.a.offset = 1;  // a repack as well
      if (limit == 1 && GetParam().name == "cooperative") spec.options.kernel = "cooperative_128x128x*_1x1_*_ab_";
      Trial call = trial(spec);
      EXPECT_TRUE(call.passes());
      const auto assembly = call.assembly();
      for (const detail::Launch& launch : plan_of(assembly).launches) {
        EXPECT_TRUE(limit >= assembly.gpu->sms || launch.shape.blocks <= limit) << describe(spec);
      }
    }
  }
}

TEST_P(Scheduling, TheSameCallGivesTheSameBits) {
  for (const Schedule schedule : {Schedule{Split::stream_k}, Schedule{Split::serial, 4}}) {
    Trial call = trial({.m = 130, .n = 130, .k = 520, .values = Values::reals, .options = {.schedule = schedule}});
    ASSERT_TRUE(call.passes());
    for (unsigned repeat = 0; repeat < (on(Device::sim()) ? 5 : 1000); ++repeat) {
      detail::sim::set_seed(repeat + 100);
      // Every other call writes something else, so a stale D or a stale partial sum cannot pass.
      gemm(call.a.view(), call.b.view(), call.d.view(), {.alpha = -1}, call.spec.options);
      call.launch(call.spec.options);
      ASSERT_TRUE(call.d.unchanged()) << "repeat " << repeat << " of " << describe(call.spec);
    }
  }
}

class Invariance : public OnTarget {};
RADDLE_ON_EVERY_TARGET(Invariance);
RADDLE_ON(SimPlanner, Invariance, unforced(Device::sim()));
RADDLE_ON(CudaPlanner, Invariance, unforced(Device::cuda()));

TEST_P(Invariance, ARowsBitsDependNeitherOnMNorItsPlaceNorTheSmLimit) {
  constexpr std::int64_t kN = 40;
  const std::int64_t k = on(Device::sim()) ? 200 : 3000;  // deep enough for the planner to want a split
  Case spec{.m = 1, .n = kN, .k = k, .values = Values::reals, .options = {.batch_invariant = true}};
  Trial alone = trial(spec);
  ASSERT_TRUE(alone.passes());

  const int fewest_sms = GetParam().name == "cooperative" ? 2 : 1;
  for (const auto& [m, row, sm_limit] : {std::tuple{17, 16, 7}, {257, 130, fewest_sms}, {1024, 1001, 131}}) {
    spec.m = m;
    spec.options.sm_limit = sm_limit;
    Trial many = trial(spec);
    alone.a.for_each([&, at_row = row](Index at) { many.a.set({0, at_row, at.column}, alone.a.get(at)); });
    alone.b.for_each([&](Index at) { many.b.set(at, alone.b.get(at)); });
    ASSERT_TRUE(many.passes());
    EXPECT_EQ(std::memcmp(many.d.element({0, row, 0}), alone.d.element({}), kN * sizeof(float)), 0) << "M " << m;
  }
}

class Architecture : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Sim, Architecture, testing::Values(80, 86, 89), testing::PrintToStringParamName());

TEST_P(Architecture, OlderGpusRunTheMultistageKernel) {
  // The largest tile is the one that might not fit their shared memory.
  Trial call(Device::sim(), {.m = 200, .n = 264, .k = 328, .options = {.kernel = "128x256", .arch = GetParam()}});
  EXPECT_TRUE(call.plan().kernel().starts_with("sm" + std::to_string(GetParam()) + "_multistage"));
  EXPECT_TRUE(call.passes());
  call.spec.options.schedule = {Split::cluster, 2};
  EXPECT_TRUE(call.is_refused(Error::Kind::no_kernel, "cluster"));
  call.spec.options = {.kernel = "pingpong", .arch = GetParam()};
  EXPECT_TRUE(call.is_refused(Error::Kind::no_kernel, "pingpong"));
}

class DynamicN : public OnTarget {};
std::vector<Target> dynamic_n_families(Device device) {
  return {{device, "cooperative", "cooperative_128x72to128x64_1x2"},
          {device, "pingpong", "pingpong_128x72to128x64_2x1_s4_w4x1"}};
}
RADDLE_ON(Sim, DynamicN, dynamic_n_families(Device::sim()));
RADDLE_ON(Cuda, DynamicN, dynamic_n_families(Device::cuda()));

// C is D, so a tile that stored past its own last column would add to its neighbour's twice.
TEST_P(DynamicN, EveryWidthStoresOnlyItsOwnColumnsUnderEverySplit) {
  for (const std::int64_t m : {1, 9, 151, 171, 187, 200, 219, 233, 256, 700}) {
    EXPECT_TRUE(passes(with_addends(
        {.m = m, .n = 72, .k = 130, .c_is_d = true, .options = {.sm_limit = 2, .schedule = {Split::none}}})));
  }
  for (const Split split : {Split::serial, Split::parallel, Split::cluster, Split::stream_k}) {
    EXPECT_TRUE(passes(
        with_addends({.m = 301, .n = 136, .k = 900, .batch = 2, .c_is_d = true, .options = {.schedule = {split}}})));
  }
}

}  // namespace
}  // namespace raddle::test
