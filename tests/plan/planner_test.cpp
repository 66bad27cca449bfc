#include "src/ops/gemm/planner/planner.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "kernels/gemm/names.hpp"
#include "raddle/error.hpp"
#include "src/ops/gemm/lower.hpp"
#include "tests/plan/problems.hpp"

namespace raddle::detail {
namespace {

std::int64_t log_uniform(std::mt19937& random, double low, double high) {
  return std::llround(std::exp(std::uniform_real_distribution(std::log(low), std::log(high))(random)));
}

std::string refusal(const Problem& problem, const Preferences& preferences, const Gpu& gpu = h100()) {
  try {
    assemble(problem, gpu, preferences);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), Error::Kind::no_kernel);
    return error.what();
  }
  return "not refused";
}

void expect_contains(const std::string& text, const std::string& part) {
  EXPECT_NE(text.find(part), std::string::npos) << text;
}

TEST(Planner, SweepingMOnOneWeightNeedsAtMost24KernelsThatCanBeBuiltAhead) {
  struct Weight {
    std::int64_t n;
    std::int64_t k;
    const char* orders;
  };
  for (const auto& [n, k, orders] :
       {Weight{6144, 4096, "rcr"}, {2112, 7168, "rrr"}, {50257, 1001, "rcr"}, {64, 4096, "rcr"}, {4096, 64, "rrr"}}) {
    std::set<std::string> warmed;
    for (const Kernel* kernel : kernels_for_any_m(problem_of(4096, n, k, orders), h100(), {})) {
      warmed.insert(kernel->source.name);
    }
    EXPECT_LE(warmed.size(), 24U);
    std::set<std::string> used;
    for (std::int64_t m = 1; m <= 8192; ++m) {
      for (const Launch& launch : plan_of(assemble(problem_of(m, n, k, orders), h100(), {})).launches) {
        used.insert(launch.kernel->source.name);
        ASSERT_TRUE(warmed.contains(launch.kernel->source.name)) << "M = " << m << ": " << launch.kernel->source.name;
      }
    }
    EXPECT_GE(used.size(), 6U) << "tiles should follow M";
  }
}

TEST(Planner, AlignedProblemsNeedWorkspaceOnlyToSplitAndAtMost32Megabytes) {
  std::mt19937 random(4);
  int splits = 0;
  for (int trial = 0; trial < 400; ++trial) {
    const std::array orders{"rcr", "rrr", "crr", "ccc"};
    const Problem problem = problem_of(8 * log_uniform(random, 1, 4000), 8 * log_uniform(random, 1, 4000),
                                       8 * log_uniform(random, 1, 30000), orders.at(random() % 4),
                                       trial % 3 == 0 ? DType::f64 : DType::f16);
    const Assembly list = assemble(problem, reference_gpu(std::array{90, 90, 80, 86, 89}.at(random() % 5)), {});
    EXPECT_LE(plan_of(list).workspace_bytes, 32'000'000U);
    EXPECT_TRUE(list.gemm.value().repacks.empty());
    if (list.gemm.value().schedule.shares == 0) {
      EXPECT_EQ(plan_of(list).workspace_bytes, 0U);
    }
    splits += plan_of(list).workspace_bytes > 0 ? 1 : 0;
  }
  EXPECT_GT(splits, 20);
}

TEST(Planner, RepacksOnlyWhatTheKernelsCannotRead) {
  const auto repacked = [](const Problem& problem) {
    std::string names;
    const Assembly assembly = assemble(problem, h100(), {});
    for (const Repack& step : assembly.gemm.value().repacks) names += step.source.place.slot == Buffer::a ? 'A' : 'B';
    std::sort(names.begin(), names.end());
    return names;
  };
  EXPECT_EQ(repacked(problem_of(512, 50257, 768)), "");
  EXPECT_EQ(repacked(problem_of(512, 768, 50257, "rrr")), "A");
  EXPECT_EQ(repacked(problem_of(511, 511, 511)), "AB");
  EXPECT_EQ(repacked(problem_of(1, 512, 511, "rrr")), "") << "a single row has no pitch";
  EXPECT_EQ(repacked(problem_of(512, 512, 512, "rcr", DType::i8)), "");
  EXPECT_EQ(repacked(problem_of(512, 512, 512, "rrr", DType::i8)), "B");
  EXPECT_EQ(repacked(problem_of(512, 512, 0, "crr", DType::i8)), "");
  Problem f32 = problem_of(128, 128, 128, "ccr", DType::f32);
  EXPECT_EQ(repacked(f32), "");
  f32.tf32 = true;
  EXPECT_EQ(repacked(f32), "A");
}

TEST(Planner, FoldsABatchThatSharesItsWeight) {
  Problem problem = problem_of(4, 4096, 1024);
  problem.a.batch = problem.b.batch = problem.d.batch = 64;
  problem.a.batch_stride = 4096;
  problem.d.batch_stride = 16384;
  const Matrix folded = assemble(problem, h100(), {}).gemm.value().d.matrix;
  EXPECT_EQ(folded.batch, 1);
  EXPECT_EQ(folded.rows * folded.columns, 256 * 4096);
  problem.d.batch_stride += 8;
  EXPECT_EQ(assemble(problem, h100(), {}).gemm.value().d.matrix.batch, 64);
}

TEST(Planner, ForcingACandidateGivesThatCandidate) {
  const Problem problem = problem_of(576, 2112, 7168);
  const std::vector<Candidate> all = candidates(problem, h100(), {});
  ASSERT_GT(all.size(), 20U);
  for (const Candidate& wanted : all) {
    const Candidate got =
        assemble(problem, h100(), {.kernel = kernel_name(wanted.kernel), .schedule = wanted.schedule}).choice.value();
    EXPECT_TRUE(got.kernel == wanted.kernel && got.schedule == wanted.schedule) << kernel_name(wanted.kernel);
  }
}

TEST(Planner, ChoosesByRegime) {
  const auto choice = [](std::int64_t m, std::int64_t n, std::int64_t k, const Preferences& preferences = {}) {
    return assemble(problem_of(m, n, k), h100(), preferences).choice.value();
  };
  EXPECT_TRUE(choice(16, 28672, 4096).kernel.swap_ab);
  EXPECT_NE(choice(256, 256, 65536).schedule.split, Split::none);
  EXPECT_EQ(choice(256, 256, 65536, {.batch_invariant = true}).schedule.split, Split::none);
  const Candidate large = choice(16384, 16384, 16384);
  EXPECT_GE(large.kernel.tile_m * large.kernel.tile_n, 128 * 256);
  EXPECT_EQ(large.kernel.cluster_m * large.kernel.cluster_n, 2);
  const Candidate plain_order =
      choice(16384, 16384, 16384, {.kernel = kernel_name(large.kernel), .schedule = {.raster_group = 1}});
  EXPECT_GT(plain_order.estimate.dram_bytes, 3 * large.estimate.dram_bytes);
}

TEST(Planner, PacesOnlyLongLaunchesWhoseOperandsExceedL2) {
  const auto periods = [](std::int64_t m, std::int64_t n, std::int64_t k) {
    const Preferences forced{.kernel = "cooperative_128x256x64_2x1*_ab_", .schedule = {Split::none}};
    return assemble(problem_of(m, n, k), h100(), forced).gemm.value().hints.paced_periods;
  };
  EXPECT_EQ(periods(8448, 8192, 8192), 16U * 128 / 8);
  EXPECT_EQ(periods(4096, 4096, 4096), 0U);
  EXPECT_EQ(periods(32768, 32768, 256), 0U);
  EXPECT_EQ(periods(1 << 20, 256, 8192), 0U) << "no two tiles share rows of A";
}

TEST(Planner, UnaskedItsClustersFitAnyFewFreeSms) {
  for (const Problem& problem : {problem_of(128, 128, 8192), problem_of(256, 2112, 7168), problem_of(1, 512, 4096)}) {
    for (const Candidate& candidate : candidates(problem, h100(), {})) {
      const int slices = candidate.schedule.split == Split::cluster ? candidate.schedule.slices : 1;
      EXPECT_LE(slices * candidate.kernel.cluster_m * candidate.kernel.cluster_n, 2);
    }
    EXPECT_GE(assemble(problem, h100(), {.schedule = {Split::cluster, 4}}).gemm.value().launch.cluster, 4);
  }
}

TEST(Planner, NarrowsDynamicNTilesUntilTheyFillTheLastWave) {
  const GemmLaunch step = assemble(problem_of(8192, 6144, 4096), h100(),
                                   {.kernel = "cooperative_128x200to256x64_2x1", .schedule = {Split::none}})
                              .gemm.value();
  EXPECT_EQ(step.schedule.whole_tiles, 12 * 66);
  EXPECT_EQ(step.schedule.columns.width, 248U);
  EXPECT_EQ(step.schedule.columns.wide, 1U);
}

TEST(Planner, EveryArchitectureHasKernelsThatFitItsSharedMemory) {
  for (const int arch : {80, 86, 89, 90}) {
    for (const DType input : {DType::f16, DType::f32, DType::f64, DType::i8}) {
      const Assembly list = assemble(problem_of(4096, 4096, 4096, "rcr", input), reference_gpu(arch), {});
      EXPECT_LE(list.gemm.value().launch.shared_bytes, arch == 90 ? 232448 : arch == 80 ? 166912 : 101376);
      EXPECT_EQ(list.gemm.value().kernel.uses_wgmma(), arch == 90);
    }
  }
}

TEST(Planner, RefusalsNameTheRule) {
  const Problem problem = problem_of(256, 256, 64);
  expect_contains(refusal(problem, {.schedule = {Split::serial, 16}}), "more slices than steps of K");
  expect_contains(refusal(problem_of(256, 256, 4096), {.schedule = {Split::cluster, 9}}), "at most 8 blocks");
  expect_contains(
      refusal(problem_of(256, 256, 4096), {.kernel = "cooperative_128x256x64_2x1", .schedule = {Split::cluster, 2}}),
      "at most 16384 elements");
  expect_contains(refusal(problem_of(8192, 8192, 512), {.schedule = {Split::parallel, 2}}), "32 MB");
  expect_contains(refusal(problem, {.batch_invariant = true, .schedule = {Split::stream_k}}), "batch_invariant");
  expect_contains(refusal(problem, {.kernel = "nonesuch"}), "matches 'nonesuch'");
  expect_contains(refusal(problem, {.kernel = "pingpong"}, reference_gpu(80)), "on sm_80");
  expect_contains(refusal(problem, {.sm_limit = 1, .kernel = "_2x1_"}), "more blocks than sm_limit");
  expect_contains(refusal(problem, {.kernel = "cooperative_128x256x64_1x1_s9_w8x1"}), "shared memory");
  expect_contains(refusal(problem, {.kernel = "cooperative_128x100x64_1x1_s4_w8x1"}), "multiple of 8");
  expect_contains(refusal(problem, {.kernel = "pingpong_0x0x0_0x0_s0_w0x0"}), "out of range");
}

TEST(Planner, BuildsAKernelThatIsSpelledOut) {
  const KernelConfig kernel =
      assemble(problem_of(256, 256, 64), h100(), {.kernel = "pingpong_64x40x64_1x2_s3_w4x1_ab"}).gemm.value().kernel;
  EXPECT_EQ(kernel_name(kernel), "sm90_pingpong_64x40x64_1x2_s3_w4x1_ab_bf16_bf16_tnt");
}

TEST(Planner, HandlesTheLargestExtents) {
  constexpr std::int64_t kLargest = 0x7fffffff;
  for (const auto& [m, n, k] : {std::array<std::int64_t, 3>{kLargest, 8, 8}, {8, kLargest, 8}, {1, 1, kLargest}}) {
    EXPECT_FALSE(plan_of(assemble(problem_of(m, n, k), h100(), {})).launches.empty());
  }
  expect_contains(refusal(problem_of(kLargest, kLargest, 8), {}), "2^31 - 1 tiles");
}

}  // namespace
}  // namespace raddle::detail
