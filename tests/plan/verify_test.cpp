// The verifier, on plans that are right and then made wrong.
#include "src/plan/verify.hpp"

#include <gtest/gtest.h>

#include <functional>

#include "raddle/error.hpp"
#include "tests/plan/problems.hpp"

namespace raddle::detail {
namespace {

void expect_refused(StepList list, const std::function<void(StepList&)>& damage, const std::string& rule) {
  ASSERT_NO_THROW(verify(list));
  damage(list);
  try {
    verify(list);
    ADD_FAILURE() << "passed, but should break: " << rule;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(rule), std::string::npos) << error.what();
  }
}

TEST(Verify, RefusesOperandsThatTheKernelWouldMisread) {
  const StepList list = make_steps(problem_of(512, 384, 256), h100(), {.kernel = "cooperative_128x128*_ab_"});
  const auto refused = [&](const std::function<void(Step&)>& damage, const char* rule) {
    expect_refused(
        list, [&](StepList& wrong) { damage(wrong.steps[0]); }, rule);
  };
  refused([](Step& step) { step.kernel.a_major = Major::mn; }, "contiguous along the kernel's major");
  refused([](Step& step) { step.b.value().matrix.row_stride += 1; }, "aligned to 16 bytes");
  refused([](Step& step) { step.a.value().matrix.base_aligned = false; }, "aligned to 16 bytes");
  refused([](Step& step) { step.a.value().matrix.dtype = DType::f16; }, "the kernel's type");
  refused([](Step& step) { std::swap(step.a, step.b); }, "shapes of A, B and D agree");
  refused([](Step& step) { step.kernel.epilogue.d_column_major = true; }, "in the kernel's order");
  refused([](Step& step) { step.kernel.epilogue.has_c = true; }, "reads C if there is one");
  refused([](Step& step) { step.kernel.epilogue.activation = Activation::relu; }, "activation");
  refused([](Step& step) { step.launch.shared_bytes -= 8; }, "shared memory");
  refused([](Step& step) { step.launch.cluster = 1000; }, "whole number of clusters");
  refused([](Step& step) { ++step.schedule.whole_patches; }, "patches cover D");
  refused([](Step& step) { --step.schedule.steps; }, "steps cover K");
}

TEST(Verify, RefusesATmaStoreOfRowsThatEndInsideAWord) {
  Problem problem = problem_of(512, 150, 256);
  problem.d.row_stride = 152;
  expect_refused(
      make_steps(problem, h100(), {.kernel = "cooperative_128x128*_ab_"}),
      [](StepList& wrong) { wrong.steps[0].kernel.epilogue.d_aligned = true; }, "takes to be aligned");
}

TEST(Verify, RefusesRepacksThatDoNotMatchTheirReader) {
  const StepList list = make_steps(problem_of(300, 200, 99, "crr", DType::i8), h100(), {});
  ASSERT_EQ(list.steps.size(), 3U);
  expect_refused(
      list, [](StepList& wrong) { wrong.steps.erase(wrong.steps.begin()); }, "as an earlier step wrote it");
  expect_refused(
      list, [](StepList& wrong) { wrong.steps[0].d.matrix.row_stride -= 16; }, "aligned to 16 bytes");
  expect_refused(
      list, [](StepList& wrong) { wrong.steps[0].kernel.swap_ab = false; }, "source's shape");
  expect_refused(
      list, [](StepList& wrong) { wrong.steps[1].d.offset = wrong.steps[0].d.offset = 0; }, "scratch is its own");
  expect_refused(
      list, [](StepList& wrong) { wrong.workspace_bytes = 1024; }, "inside the workspace");
}

Problem block_scaled_square(const char* orders) {
  Problem problem = problem_of(512, 512, 512, orders, DType::e4m3);
  problem.d.dtype = DType::bf16;
  problem.fp8 = {Scaling::block, {packed(DType::f32, 512, 4, true), 1}, {packed(DType::f32, 4, 4, false), 128}, true};
  return problem;
}

// All extents are equal, so no shape gives these away.
TEST(Verify, RefusesAnFp8OperandThatIsReadInTheWrongOrder) {
  const StepList list = make_steps(block_scaled_square("ccr"), h100(), {.kernel = "_ab_"});
  ASSERT_EQ(list.steps.size(), 2U);
  const char* const kOrder = "in the order in which they are stored";
  expect_refused(
      list, [](StepList& wrong) { wrong.steps[0].kernel.swap_ab = false; }, kOrder);
  const auto skip_transpose = [](StepList& wrong) {
    wrong.steps[1].a = wrong.steps[0].a;  // its lines, relabelled as rows
    wrong.steps.erase(wrong.steps.begin());
  };
  expect_refused(list, skip_transpose, kOrder);
  expect_refused(
      list, [](StepList& wrong) { std::swap(wrong.steps[1].a, wrong.steps[1].b); }, kOrder);
}

TEST(Verify, RefusesScalesThatAreNotTheCallers) {
  const StepList list = make_steps(block_scaled_square("rcr"), h100(), {.kernel = "_ab_"});
  const auto transpose_scales = [](StepList& wrong) {
    Matrix& scales = wrong.steps[0].b_scales.value().matrix;
    scales = scales.transposed();
  };
  expect_refused(list, transpose_scales, "its own scales");
  expect_refused(
      list, [](StepList& wrong) { wrong.steps[0].kernel.fp8.a_block = 128; }, "its own scales");
  expect_refused(
      list, [](StepList& wrong) { wrong.steps[0].a_scales.reset(); }, "the scales that the call has");
  expect_refused(
      list, [](StepList& wrong) { wrong.steps[0].kernel.fp8.b_type = DType::e5m2; }, "the kernel's type");
  expect_refused(
      list, [](StepList& wrong) { wrong.problem.fp8.promotes = false; }, "accumulates as it was asked");
}

TEST(Verify, RefusesSplitsWithoutTheirScratchOrReduction) {
  const Problem problem = problem_of(128, 128, 4096);
  const StepList serial = make_steps(problem, h100(), {.schedule = {Split::serial, 4}});
  expect_refused(
      serial, [](StepList& wrong) { wrong.steps[0].partials.bytes /= 2; }, "room for its counters");
  expect_refused(
      serial, [](StepList& wrong) { wrong.steps[0].partials.offset = 0; }, "scratch is its own");
  expect_refused(
      serial, [](StepList& wrong) { wrong.preferences.batch_invariant = true; }, "is not split");
  const StepList parallel = make_steps(problem, h100(), {.schedule = {Split::parallel, 4}});
  expect_refused(
      parallel, [](StepList& wrong) { wrong.steps.pop_back(); }, "a reduce step follows");
  expect_refused(
      parallel, [](StepList& wrong) { wrong.steps[1].producer.tile_n += 8; }, "as the step before wrote");
  const StepList cluster = make_steps(problem, h100(), {.schedule = {Split::cluster, 4}});
  expect_refused(
      cluster, [](StepList& wrong) { wrong.steps[0].launch.cluster /= 2; }, "blocks that share memory");
}

}  // namespace
}  // namespace raddle::detail
