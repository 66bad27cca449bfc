// What joins the sums in an epilogue: matrices that come through the staging buffer, and the activation's own accuracy.
#include <array>
#include <cmath>
#include <limits>

#include "src/ops/gemm/planner/planner.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/grouped_trial.hpp"
#include "tests/support/reference.hpp"

namespace raddle::test {
namespace {

class StagedC : public OnTarget {
 protected:
  /// Several tiles for each block, and a K that outlasts the pipeline.
  static Case with_c(DType type, const char* kernel) {
    return {.m = 570,
            .n = 520,
            .k = 712,
            .d = {type},
            .c = Storage{type},
            .beta = 2,
            .options = {.sm_limit = 2, .kernel = kernel}};
  }

  static bool is_staged(const Case& spec) {
    return detail::staged_residual(trial(spec).assembly().choice.value().kernel) == detail::kResidualC;
  }
};
RADDLE_ON(Sim, StagedC, unforced(Device::sim()));
RADDLE_ON(Cuda, StagedC, unforced(Device::cuda()));

// One piece fits its buffer, so the last tile's go through the pipeline.
constexpr const char* kShallowBuffer = "pingpong_128x136to192x64_2x1_s5_w4x1_ba_";

TEST_P(StagedC, TakesTurnsInABufferThatHoldsPartOfATile) {
  if (!hopper()) GTEST_SKIP() << "needs sm_90";
  for (const Case& spec : {with_c(DType::bf16, "cooperative_128x256x64_2x1*_ab_"), with_c(DType::bf16, kShallowBuffer),
                           with_c(DType::f16, "cooperative_192x96x64_1x2*_ba_")}) {
    ASSERT_TRUE(is_staged(spec));
    EXPECT_TRUE(passes(spec));
  }
}

TEST_P(StagedC, LeavesThePipelineToAClustersSums) {
  if (!hopper()) GTEST_SKIP() << "needs sm_90";
  for (const Split split : {Split::serial, Split::parallel, Split::cluster}) {
    Case spec = with_c(DType::bf16, kShallowBuffer);
    spec.m = 150;
    spec.n = 200;
    spec.options = {.kernel = kernel_for(split, kShallowBuffer), .schedule = {split, 2}};
    EXPECT_TRUE(passes(spec));
  }
}

TEST_P(StagedC, IsNotReadUnderABetaOfZeroOnTheDevice) {
  if (!hopper()) GTEST_SKIP() << "needs sm_90";
  Case spec = with_c(DType::bf16, kShallowBuffer);
  spec.m = 150;
  spec.beta = 0;
  spec.scalars_on_device = true;
  ASSERT_TRUE(is_staged(spec));
  Trial product = trial(spec);
  Tensor& c = product.c.value();
  c.for_each([&](Index at) { c.set(at, NAN); });
  EXPECT_TRUE(product.passes());
}

TEST_P(StagedC, EachRowOfATileKeepsItsOwnBiasUnderAnExpression) {
  if (!hopper()) GTEST_SKIP() << "needs sm_90";
  Trial product(device(), {.m = 570, .n = 264, .k = 24, .d = {DType::bf16}});
  Tensor bias(device(), {DType::bf16}, {0, 1, 264});
  Tensor residual(device(), {DType::bf16}, {0, 570, 264});
  fill_with_integers(bias, 1);
  fill_with_integers(residual, 2);
  bias.upload();
  residual.upload();
  product.upload();
  const Expression expression{"acc + bias + residual", {{"bias", bias.view()}, {"residual", residual.view()}}};
  gemm(product.a.view(), product.b.view(), product.d.view(), {.expression = expression},
       {.sm_limit = 2, .kernel = kShallowBuffer});
  product.d.download();
  const auto sums = reference_sums(product.a, product.b, 0, false, false);
  product.d.for_each([&](Index at) {
    const double acc = sums.values.at(static_cast<std::size_t>(at.row * 264 + at.column));
    ASSERT_EQ(product.d.get(at), rounded(DType::bf16, acc + bias.get(at) + residual.get(at)))
        << at.row << ',' << at.column;
  });
}

TEST_P(StagedC, SoIsAnExtraWhereGroupsDivideTheRows) {
  GroupedTrial rows(device(), {.numbers = {70, 0, 133}, .tokens = 210, .n = 136, .k = 24, .d = {DType::bf16}});
  Tensor residual(device(), {DType::bf16}, {0, 210, 136});
  fill_with_integers(residual, 2);
  residual.upload();
  rows.upload();
  grouped_gemm(rows.a.view(), rows.b.view(), rows.d.view(), rows.groups(),
               {.expression = Expression{"fminf(acc, 9) + residual", {{"residual", residual.view()}}}});
  rows.d.download();
  rows.d.for_each([&](Index at) {
    const std::int64_t group = at.row < 70 ? 0 : 2;
    double acc = 0;
    for (std::int64_t k = 0; k < 24; ++k) acc += rows.a.get({0, at.row, k}) * rows.b.get({group, k, at.column});
    ASSERT_EQ(rows.d.get(at), at.row < 203 ? rounded(DType::bf16, std::min(acc, 9.0) + residual.get(at)) : 0)
        << at.row << ',' << at.column;
  });
}

using Gelu = OnTarget;
RADDLE_ON(Cpu, Gelu, unforced(Device::cpu()));
RADDLE_ON(Sim, Gelu, unforced(Device::sim()));
RADDLE_ON(Cuda, Gelu, unforced(Device::cuda()));

TEST_P(Gelu, IsAccurateAlongTheWholeAxis) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  constexpr std::array kEnds{kLargest, -kLargest, 1e4, -1e4, 1e-30, double{INFINITY}, -double{INFINITY}, double{NAN}};
  Trial product = trial({.m = 1, .n = 4096, .k = 0, .bias = Storage{DType::f32}, .activation = Activation::gelu});
  Tensor& x = product.bias.value();
  x.for_each([&](Index at) {
    const auto index = static_cast<std::size_t>(at.column);
    x.set(at, index < kEnds.size() ? kEnds.at(index) : static_cast<double>(at.column - 2048) / 128);
  });
  product.upload();
  product.launch({});
  product.d.download();
  x.for_each([&](Index at) {
    const double expected = reference_activation(Activation::gelu, x.get(at));
    const double found = product.d.get(at);
    if (std::isfinite(expected)) {
      EXPECT_NEAR(found, expected, 1e-6 * (1 + std::abs(expected))) << x.get(at);
      EXPECT_NEAR(found, expected, 0x1p-20 * std::abs(x.get(at)) + 0x1p-24 * std::abs(expected)) << x.get(at);
    } else {
      EXPECT_TRUE(found == expected || (std::isnan(found) && std::isnan(expected))) << x.get(at);
    }
  });
}

}  // namespace
}  // namespace raddle::test
