// What the planner may pick for f32 and f64.
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "src/ops/gemm/lower.hpp"
#include "tests/plan/problems.hpp"

namespace raddle::detail {
namespace {

bool splits(std::int64_t m, std::int64_t n, std::int64_t k, const Preferences& preferences = {}) {
  return assemble(problem_of(m, n, k, "rcr", DType::f32), h100(), preferences).gemm.value().kernel.splits_f32();
}

TEST(FullPrecision, SplitsF32WhereThatPaysAndIsAccurate) {
  EXPECT_TRUE(splits(2048, 2048, 2048));
  EXPECT_TRUE(splits(128, 8192, 4096));
  EXPECT_FALSE(splits(128, 128, 128));
  EXPECT_FALSE(splits(8192, 8192, 4));
  EXPECT_FALSE(splits(8, 8192, 8192));
  EXPECT_FALSE(splits(2048, 2048, 2048, {.batch_invariant = true}));
}

TEST(FullPrecision, TheSplittingPassTakesTheSmallerOperand) {
  for (const auto& [m, n, smaller] : {std::tuple{256, 16384, Buffer::a}, {16384, 256, Buffer::b}}) {
    const GemmLaunch gemm = assemble(problem_of(m, n, 4096, "rcr", DType::f32), h100(), {}).gemm.value();
    ASSERT_EQ(gemm.repacks.size(), 1U);
    EXPECT_TRUE(gemm.repacks[0].source.place.slot == smaller);
  }
}

TEST(FullPrecision, F32TakesScratchOfAtMostOneAndAHalfTimesItsOperands) {
  std::mt19937 random(5);
  const auto extent = [&] { return std::llround(std::exp2(std::uniform_real_distribution(0.0, 14.0)(random))); };
  for (int round = 0; round < 300; ++round) {
    const Problem problem =
        problem_of(extent(), extent(), extent(), std::array{"rcr", "rrr", "crr", "ccc"}.at(random() % 4), DType::f32);
    const auto scratch = static_cast<std::int64_t>(plan_of(assemble(problem, h100(), {})).workspace_bytes);
    EXPECT_LE(scratch, 6 * (problem.m() + problem.n()) * problem.k()) << summary_of(problem);
  }
}

TEST(FullPrecision, OnlyAVectorTakesTheVectorKernel) {
  const auto family = [](std::int64_t m, std::int64_t n, const char* orders, const Preferences& preferences = {}) {
    return assemble(problem_of(m, n, 768, orders, DType::f32), h100(), preferences).gemm.value().kernel.family;
  };
  EXPECT_EQ(family(1, 2048, "rcr"), Family::vector);
  EXPECT_EQ(family(1, 2048, "rrr"), Family::vector);
  EXPECT_EQ(family(2048, 1, "rcr"), Family::vector);
  EXPECT_NE(family(2, 2048, "rcr"), Family::vector);
  EXPECT_NE(family(1, 2048, "rcr", {.batch_invariant = true}), Family::vector);
}

TEST(FullPrecision, TinyMatricesTakeTheDirectKernelUnlessBatchInvariant) {
  const auto family = [](std::int64_t side, const Preferences& preferences = {}) {
    return assemble(problem_of(side, side, side, "rrr", DType::f64), h100(), preferences).gemm.value().kernel.family;
  };
  EXPECT_EQ(family(8), Family::direct);
  EXPECT_EQ(family(63), Family::direct);
  EXPECT_NE(family(1024), Family::direct);
  EXPECT_NE(family(8, {.batch_invariant = true}), Family::direct);
}

TEST(FullPrecision, SmallUnalignedF64IsReadInPlace) {
  for (const int arch : {80, 86, 90}) {
    const GemmLaunch gemm =
        assemble(problem_of(101, 101, 101, "rrr", DType::f64), reference_gpu(arch), {}).gemm.value();
    EXPECT_TRUE(gemm.repacks.empty());
    EXPECT_TRUE(gemm.kernel.unaligned);
  }
}

}  // namespace
}  // namespace raddle::detail
