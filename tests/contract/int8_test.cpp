// int8 GEMMs whose K is so long that an int32 accumulator would wrap.
#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

constexpr DType kInt32 = DType::i32;

class LongInt8 : public OnTarget {
 protected:
  static Trial trial(Case spec) {
    if (!on(Device::cpu())) spec.options.kernel = "multistage_16x128x";
    return {device(), with_inputs(DType::i8, std::move(spec))};
  }

  /// Column 0 passes int32's largest value and comes back, column 1 stays above it, and column 2 below its least.
  static testing::AssertionResult passes_with_overflows(const Case& spec) {
    Trial call = trial(spec);
    call.a.fill(-128);
    call.b.for_each(
        [&](Index at) { call.b.set(at, at.column == 2 || (at.column == 0 && at.row > 133000) ? 127 : -128); });
    return call.passes();
  }
};
RADDLE_ON(Cpu, LongInt8, unforced(Device::cpu()));
RADDLE_ON(Sim, LongInt8, unforced(Device::sim()));
RADDLE_ON(Cuda, LongInt8, unforced(Device::cuda()));

TEST_P(LongInt8, GivesTheTrueSumInF32) {
  Trial call =
      trial({.m = 1, .n = 1, .k = 140000, .options = {.batch_invariant = true, .arch = on(Device::sim()) ? 80 : 0}});
  call.a.fill(127);
  call.b.fill(127);
  EXPECT_TRUE(call.passes());
  EXPECT_EQ(call.d.get({}), 2258060000.0F);
}

TEST_P(LongInt8, AnInt32ResultSaturatesOnTheTrueTotalInEverySplit) {
  Case spec{.m = 2, .n = 3, .k = 140000, .d = {kInt32}, .c = Storage{kInt32}, .bias = Storage{kInt32}, .beta = 2};
  EXPECT_TRUE(passes_with_overflows(spec));
  spec.alpha = -0.5;
  spec.batch = 2;
  EXPECT_TRUE(passes_with_overflows(spec)) << "alpha brings the totals into range";
  if (on(Device::cpu())) return;
  spec.batch = 0;
  for (const Split split :
       {Split::none, Split::serial, Split::parallel, Split::cluster, Split::stream_k, Split::hybrid}) {
    spec.options.schedule.split = split;
    if (split != Split::cluster || hopper()) {
      EXPECT_TRUE(passes_with_overflows(spec));
    }
  }
}

TEST(LongInt8Plan, OnlyAKThatCanOverflowTakesAnotherKernel) {
  const auto kernel = [](std::int64_t k, int arch) {
    const View a = row_major<void>(nullptr, DType::i8, 512, k, {});
    return plan(a, a.transposed(), row_major<void>(nullptr, kInt32, 512, 512, {}), {}, {.arch = arch}).kernel();
  };
  for (const int arch : {80, 86, 89, 90}) {
    EXPECT_NE(kernel(131071, arch).find("_i8_"), std::string::npos);
    EXPECT_NE(kernel(131072, arch).find("_i8wide_"), std::string::npos);
  }
}

}  // namespace
}  // namespace raddle::test
