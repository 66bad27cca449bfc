#include "src/core/plan_builder.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "kernels/clear/host.hpp"
#include "raddle/error.hpp"

namespace raddle::detail {
namespace {

using testing::HasSubstr;

enum class TestSlot : unsigned char { workspace, input, output, unlisted };

/// The broken rule of a plan that clears `count` words at `place`. Each operand, and the workspace, has 64 words.
std::string verdict_on(Place place, std::int64_t count) {
  PlanBuilder plan(&reference_gpu(90), {});
  plan.input(TestSlot::input, "input", packed_row(DType::i32, 64));
  plan.output(TestSlot::output, "output", packed_row(DType::i32, 64));
  plan.scratch(256);
  add_clear(plan, place, count, "clears");
  try {
    plan.finish();
  } catch (const Error& error) {
    return error.what();
  }
  return "verified";
}

TEST(PlanBuilder, ALaunchStaysInsideTheOutputsAndTheWorkspace) {
  EXPECT_EQ(verdict_on({TestSlot::output, 4}, 63), "verified");
  EXPECT_EQ(verdict_on({TestSlot::workspace}, 64), "verified");
  EXPECT_THAT(verdict_on({TestSlot::output, 4}, 64), HasSubstr("touches only the call's operands"));
  EXPECT_THAT(verdict_on({TestSlot::output, -4}, 1), HasSubstr("touches only the call's operands"));
  EXPECT_THAT(verdict_on({TestSlot::unlisted}, 1), HasSubstr("touches only the call's operands"));
  EXPECT_THAT(verdict_on({TestSlot::input}, 1), HasSubstr("writes no input"));
  EXPECT_THAT(verdict_on({TestSlot::workspace}, 65), HasSubstr("inside the workspace"));
}

TEST(PlanBuilder, ALaunchFitsItsKernelAndTheSmLimit) {
  PlanBuilder builder(&reference_gpu(90), {.sm_limit = 4});
  add_clear(builder, builder.scratch(1 << 16), 1 << 14, "clears");
  const Plan plan = builder.finish();
  const auto refused = [&](void (*damage)(LaunchShape&), const char* rule) {
    Plan wrong = plan;
    damage(wrong.launches.at(0).shape);
    EXPECT_THAT([&] { verify(wrong); }, testing::ThrowsMessage<Error>(HasSubstr(rule)));
  };
  refused([](LaunchShape& shape) { shape.threads = 32; }, "the threads and shared memory");
  refused([](LaunchShape& shape) { shape.cluster = 3; }, "whole number of clusters");
  refused([](LaunchShape& shape) { ++shape.blocks; }, "within sm_limit");
}

TEST(PlanBuilder, ScratchIsUsedAgainAfterItsScope) {
  PlanBuilder plan(&reference_gpu(90), {});
  EXPECT_EQ(plan.scratch(1).offset, 0);
  {
    const PlanBuilder::Scope scope(plan);
    EXPECT_EQ(plan.scratch(1024).offset, 256);
  }
  EXPECT_EQ(plan.scratch(256).offset, 256);
  EXPECT_EQ(plan.finish().workspace_bytes, 1280);
}

TEST(PlanBuilder, ScratchComesFromALentOutputOnlyWhereItFitsAndUntilTheScopeEnds) {
  PlanBuilder plan(&reference_gpu(90), {});
  const PlacedMatrix output = plan.output(TestSlot::output, "output", {DType::i32, 16, 16, 1, 1, 16});
  {
    const PlanBuilder::Scope scope(plan);
    EXPECT_EQ(plan.lend(output), 1024);
    EXPECT_EQ(plan.scratch(300), (Place{TestSlot::output, 0}));
    EXPECT_EQ(plan.scratch(513), (Place{TestSlot::workspace, 0}));
    EXPECT_EQ(plan.scratch(512), (Place{TestSlot::output, 512}));
  }
  EXPECT_EQ(plan.scratch(16), (Place{TestSlot::workspace, 0}));
  EXPECT_EQ(plan.lend({output.place, {DType::i32, 15, 16, 1, 1, 16}}), 0) << "the gaps are not the output's";
  EXPECT_EQ(plan.lend({output.place, {DType::i32, 16, 16, 1, -1, 16}}), 0);
  EXPECT_EQ(plan.lend({output.place, {DType::i32, 16, 16, 1, 1, 16, 0, false}}), 0) << "it is not aligned";
  EXPECT_EQ(plan.finish().workspace_bytes, 513);
}

}  // namespace
}  // namespace raddle::detail
