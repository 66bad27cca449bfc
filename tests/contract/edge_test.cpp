// Where a stray access is likeliest. Cuda/Edge.* is the short run for compute-sanitizer.
#include <cmath>

#include "src/ops/gemm/planner/planner.hpp"
#include "tests/contract/target.hpp"

namespace raddle::test {
namespace {

class Edge : public OnTarget {};
RADDLE_ON_EVERY_TARGET(Edge);

TEST_P(Edge, KOfZeroReadsNoOperandAndRunsTheEpilogue) {
  Trial call = trial(with_addends({.m = 128, .n = 128, .k = 0}));
  call.c->fill(3);
  call.bias->fill(1);
  call.upload();
  const ConstView a(nullptr, DType::bf16, {128, 0}, {0, 1}, device());
  gemm(a, a.transposed(), call.d.view(), call.epilogue(), call.spec.options);
  call.d.download();
  EXPECT_TRUE(call.check());
  EXPECT_EQ(call.d.get({0, 127, 127}), 7);
}

TEST_P(Edge, KOfZeroWithRaggedTilesAndBatches) {
  EXPECT_TRUE(passes({.m = 130, .n = 9, .k = 0, .batch = 2}));
  EXPECT_TRUE(passes(with_addends({.m = 3, .n = 131, .k = 0, .d = {.dtype = DType::f32, .offset = 1}})));
}

TEST_P(Edge, AnEmptyOutputWritesNothing) {
  EXPECT_TRUE(passes(with_addends({.m = 0, .n = 64, .k = 64})));
  EXPECT_TRUE(passes(with_addends({.m = 64, .n = 0, .k = 64})));
  const View no_matrices(nullptr, DType::bf16, {0, 8, 8}, {64, 8, 1}, device());
  EXPECT_NO_THROW(gemm(no_matrices, no_matrices, no_matrices, {}, {.kernel = GetParam().kernel}));
}

TEST_P(Edge, EveryKUpToTheDepthOfThePipeline) {
  const auto assembly = trial({.m = 20, .n = 24, .k = 64}).assembly();
  const int tile_k = assembly.choice ? assembly.choice->kernel.tile_k : 256;
  const int stages = assembly.choice ? assembly.choice->kernel.stages : 2;
  for (int k = 0; k <= stages * tile_k + 1; ++k) {
    ASSERT_TRUE(passes({.m = 20, .n = 24, .k = k}));
  }
}

TEST_P(Edge, SizesAroundATile) {
  for (const auto& [m, n] : {std::pair{1, 1}, {1, 129}, {129, 1}, {127, 128}, {128, 127}, {257, 7}, {65, 257}}) {
    EXPECT_TRUE(passes({.m = m, .n = n, .k = 71}));
  }
}

TEST_P(Edge, BetaOfZeroNeverReadsC) {
  for (const bool scalars_on_device : {false, true}) {
    Trial call = trial(with_addends({.m = 129, .n = 130, .k = 40, .scalars_on_device = scalars_on_device}));
    call.spec.beta = 0;
    call.c->fill(NAN);
    EXPECT_TRUE(call.passes());
  }
}

TEST_P(Edge, AWeightOneElementInRightAfterAnAlignedCall) {
  Case spec{.m = 40, .n = 72, .k = 128};
  EXPECT_TRUE(passes(spec));
  spec.b.offset = 1;
  EXPECT_TRUE(passes(spec));
  spec.a.offset = 7;
  EXPECT_TRUE(passes(spec));
}

TEST_P(Edge, OddPitchesAndPointersEverywhere) {
  const Storage odd{.dtype = DType::f32, .offset = 1, .packed = true};
  EXPECT_TRUE(passes(with_addends({.m = 131,
                                   .n = 133,
                                   .k = 77,
                                   .batch = 2,
                                   .a = {.offset = 3, .packed = true},
                                   .b = {.order = Order::column, .offset = 5, .packed = true},
                                   .d = odd,
                                   .c = odd,
                                   .bias = odd})));
}

TEST_P(Edge, NegativeAndWideStrides) {
  for (const auto& [step, line_step, batch_step] : {std::tuple{-1, 1, 1}, {1, -1, 1}, {1, 1, -1}, {3, -2, 2}}) {
    Case spec = with_addends({.m = 35, .n = 41, .k = 50, .batch = 2});
    for (Storage* storage : {&spec.a, &spec.b, &spec.d, &*spec.c, &*spec.bias}) {
      storage->step = step;
      storage->line_step = line_step;
      storage->batch_step = batch_step;
    }
    EXPECT_TRUE(passes(spec));
  }
}

TEST_P(Edge, StridesOfZero) {
  for (const auto& [step, line_step, batch_step] : {std::tuple{0, 1, 1}, {1, 0, 1}, {1, 1, 0}, {0, 0, 0}}) {
    Case spec = with_addends({.m = 35, .n = 41, .k = 50, .batch = 2, .d = {.dtype = DType::f32, .packed = true}});
    for (Storage* storage : {&spec.a, &spec.b, &*spec.c, &*spec.bias}) {
      storage->step = step;
      storage->line_step = line_step;
      storage->batch_step = batch_step;
    }
    EXPECT_TRUE(passes(spec));
  }
}

TEST_P(Edge, SplitsOfARaggedK) {
  for (const Split split : {Split::serial, Split::parallel, Split::stream_k}) {
    Trial call = trial({.m = 129, .n = 9, .k = 129, .options = {.schedule = {.split = split}}});
    EXPECT_TRUE(on(Device::cpu()) ? call.is_refused(Error::Kind::no_kernel, "cpu") : call.passes());
  }
}

}  // namespace
}  // namespace raddle::test
