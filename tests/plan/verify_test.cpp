// The verifier, on plans that are right and then made wrong.
#include "src/ops/gemm/planner/planner.hpp"

#include <gtest/gtest.h>

#include <functional>

#include "raddle/error.hpp"
#include "src/ops/gemm/lower.hpp"
#include "tests/plan/problems.hpp"

namespace raddle::detail {
namespace {

void expect_refused(Assembly list, const std::function<void(Assembly&)>& damage, const std::string& rule) {
  const auto check = [&] {
    verify(list);
    plan_of(list);
  };
  ASSERT_NO_THROW(check());
  damage(list);
  try {
    check();
    ADD_FAILURE() << "passed, but should break: " << rule;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(rule), std::string::npos) << error.what();
  }
}

TEST(Verify, RefusesOperandsThatTheKernelWouldMisread) {
  const Assembly list = assemble(problem_of(512, 384, 256), h100(), {.kernel = "cooperative_128x128*_ab_"});
  const auto refused = [&](const std::function<void(GemmLaunch&)>& damage, const char* rule) {
    expect_refused(
        list, [&](Assembly& wrong) { damage(wrong.gemm.value()); }, rule);
  };
  refused([](GemmLaunch& step) { step.kernel.a_major = Major::mn; }, "contiguous along the kernel's major");
  refused([](GemmLaunch& step) { step.b.matrix.row_stride += 1; }, "aligned to 16 bytes");
  refused([](GemmLaunch& step) { step.a.matrix.base_aligned = false; }, "aligned to 16 bytes");
  refused([](GemmLaunch& step) { step.a.matrix.dtype = DType::f16; }, "the kernel's type");
  refused([](GemmLaunch& step) { std::swap(step.a, step.b); }, "shapes of A, B and D agree");
  refused([](GemmLaunch& step) { step.kernel.epilogue.d_column_major = true; }, "in the kernel's order");
  refused([](GemmLaunch& step) { step.kernel.epilogue.has_c = true; }, "reads C if there is one");
  refused([](GemmLaunch& step) { step.kernel.epilogue.activation = Activation::relu; }, "activation");
  refused([](GemmLaunch& step) { step.launch.shared_bytes -= 8; }, "shared memory");
  refused([](GemmLaunch& step) { step.launch.cluster = 1000; }, "a cluster holds the blocks");
  refused([](GemmLaunch& step) { ++step.schedule.whole_tiles; }, "patches cover D");
  refused([](GemmLaunch& step) { --step.schedule.k_blocks; }, "steps cover K");
}

TEST(Verify, RefusesATmaStoreOfRowsThatEndInsideAWord) {
  Problem problem = problem_of(512, 150, 256);
  problem.d.row_stride = 152;
  expect_refused(
      assemble(problem, h100(), {.kernel = "cooperative_128x128*_ab_"}),
      [](Assembly& wrong) { wrong.gemm.value().kernel.epilogue.d_aligned = true; }, "takes to be aligned");
}

TEST(Verify, RefusesRepacksThatDoNotMatchTheirReader) {
  const Assembly list = assemble(problem_of(300, 200, 99, "crr", DType::i8), h100(), {});
  ASSERT_EQ(list.gemm.value().repacks.size(), 2U);
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().repacks.erase(wrong.gemm.value().repacks.begin()); },
      "in the order in which they are stored");
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().repacks[0].target.row_stride += 16; }, "read as it was written");
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().repacks[0].config.transposes = false; }, "source's shape");
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().repacks[0].target.row_stride -= 16; }, "aligned to 16 bytes");
}

Problem block_scaled_square(const char* orders) {
  Problem problem = problem_of(512, 512, 512, orders, DType::e4m3);
  problem.d.dtype = DType::bf16;
  problem.fp8 = {Scaling::block, {packed(DType::f32, 512, 4, true), 1}, {packed(DType::f32, 4, 4, false), 128}, true};
  return problem;
}

// All extents are equal, so no shape gives these away.
TEST(Verify, RefusesAnFp8OperandThatIsReadInTheWrongOrder) {
  const Assembly list = assemble(block_scaled_square("ccr"), h100(), {.kernel = "_ab_"});
  ASSERT_EQ(list.gemm.value().repacks.size(), 1U);
  const char* const kOrder = "in the order in which they are stored";
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().repacks[0].config.transposes = false; }, kOrder);
  const auto skip_transpose = [](Assembly& wrong) {
    wrong.gemm.value().a = wrong.gemm.value().repacks[0].source;  // its lines, relabelled as rows
    wrong.gemm.value().repacks.erase(wrong.gemm.value().repacks.begin());
  };
  expect_refused(list, skip_transpose, kOrder);
  expect_refused(
      list, [](Assembly& wrong) { std::swap(wrong.gemm.value().a, wrong.gemm.value().b); }, kOrder);
}

TEST(Verify, RefusesScalesThatAreNotTheCallers) {
  const Assembly list = assemble(block_scaled_square("rcr"), h100(), {.kernel = "_ab_"});
  const auto transpose_scales = [](Assembly& wrong) {
    Matrix& scales = wrong.gemm.value().b_scales.matrix;
    scales = scales.transposed();
  };
  expect_refused(list, transpose_scales, "its own scales");
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().kernel.a_block = 128; }, "its own scales");
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().kernel.epilogue.scaling = Scaling::row; },
      "the scales that the call has");
  expect_refused(
      list,
      [](Assembly& wrong) {
        std::swap(wrong.gemm.value().a_scales, wrong.gemm.value().b_scales);
        std::swap(wrong.gemm.value().kernel.a_block, wrong.gemm.value().kernel.b_block);
      },
      "in the operands' order");
  expect_refused(
      list, [](Assembly& wrong) { wrong.gemm.value().kernel.b_input = DType::e5m2; }, "the kernel's type");
  expect_refused(
      list, [](Assembly& wrong) { wrong.problem.fp8.promotes = false; }, "accumulates as it was asked");
}

TEST(Verify, RefusesSplitsWithoutTheirScratchOrReduction) {
  const Problem problem = problem_of(128, 128, 4096);
  const Assembly serial = assemble(problem, h100(), {.schedule = {Split::serial, 4}});
  expect_refused(
      serial, [](Assembly& wrong) { wrong.gemm.value().partial_bytes /= 2; }, "room for its counters");
  expect_refused(
      serial, [](Assembly& wrong) { wrong.gemm.value().counter_bytes = 0; }, "room for its counters");
  expect_refused(
      serial, [](Assembly& wrong) { wrong.preferences.batch_invariant = true; }, "is not split");
  const Plan parallel = plan_of(assemble(problem, h100(), {.schedule = {Split::parallel, 4}}));
  ASSERT_EQ(parallel.launches.size(), 2U);
  EXPECT_TRUE(parallel.launches.back().kernel->source.name.starts_with("sm90_reduce_"));
  const Assembly cluster = assemble(problem, h100(), {.schedule = {Split::cluster, 4}});
  expect_refused(
      cluster, [](Assembly& wrong) { wrong.gemm.value().launch.cluster /= 2; }, "blocks that share memory");
}

}  // namespace
}  // namespace raddle::detail
