// The experts layer, forward and backward, fused and not.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "src/ops/moe/layer.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/grouped_trial.hpp"
#include "tests/support/layer_reference.hpp"

namespace raddle::test {
namespace {

struct LayerCase {
  std::int64_t tokens = 150;
  std::int64_t choices = 3;
  std::int64_t count = 4;  // of which expert 1 gets no token
  std::int64_t columns = 136;
  std::int64_t width = 72;
  DType type = DType::bf16;
  Order order = Order::column;  // of the weights, as transformers has them by default
  bool biased = false;
  int x_offset = 0;
  int kept_offset = 0;
  Experts experts{};
  std::string kernel{};
  std::string backward_kernel = "_128x16to192x64_2x1";  // if `kernel` is set
  double tolerance = 0.02;  // of a matrix's root mean square, or of an element that is larger
};

class LayerTrial {
 public:
  LayerTrial(Device device, LayerCase given)
      : spec(std::move(given)),
        x(device, {spec.type, Order::row, spec.x_offset}, {0, spec.tokens, spec.columns}),
        ids(device, {DType::i64}, {0, spec.tokens, spec.choices}),
        weights(device, {DType::f32, Order::column}, {0, spec.tokens, spec.choices}),
        gate_up(device, {spec.type, spec.order}, {spec.count, spec.columns, 2 * spec.width}),
        down(device, {spec.type, spec.order}, {spec.count, spec.width, spec.columns}),
        gate_up_bias(device, {spec.type}, {0, spec.count, 2 * spec.width}),
        down_bias(device, {spec.type}, {0, spec.count, spec.columns}),
        out_gradient(device, {spec.type}, {0, spec.tokens, spec.columns}),
        kept(device, {spec.type, Order::row, spec.kept_offset}, {0, spec.tokens * spec.choices, 2 * spec.width}) {
    for (const Tensor* like : {&x, &x, &weights, &gate_up, &down, &gate_up_bias, &down_bias}) {
      const Index extents = like->extents();
      const bool batched = like->view().rank == 3;
      results.emplace_back(device, Storage{like->view().dtype, batched ? spec.order : Order::row},
                           Index{batched ? extents.batch : 0, extents.row, extents.column});
    }
    std::mt19937 random(1);
    for (Tensor* tensor : {&x, &weights, &gate_up_bias, &down_bias, &out_gradient})
      fill_with_few_bits(*tensor, 1, random);
    for (Tensor* tensor : {&gate_up, &down}) fill_with_few_bits(*tensor, 0.25, random);
    const std::array<double, 8> drawn{0, 0, 0, 0, 2, static_cast<double>(spec.count - 1), -1, 0x1p32};
    ids.for_each([&](Index at) { ids.set(at, drawn.at(random() % drawn.size())); });
  }

  void run() {
    for (Tensor* tensor : {&x, &ids, &weights, &gate_up, &down, &gate_up_bias, &down_bias, &out_gradient, &kept})
      tensor->upload();
    for (Tensor& result : results) result.upload();
    const Routing routing{ids.view(), weights.view()};
    const Options options{.kernel = x.view().device == Device::cpu() ? "" : spec.kernel};
    moe_experts(x.view(), routing, experts(), results[0].view(), kept.view(), options);
    ExpertGradients wanted{results[1].view(), results[2].view(), results[3].view(), results[4].view()};
    if (spec.biased) wanted.gate_up_bias = results[5].view();
    if (spec.biased) wanted.down_bias = results[6].view();
    moe_experts_backward(x.view(), routing, experts(), kept.view(), out_gradient.view(), wanted,
                         {.kernel = options.kernel.empty() ? "" : spec.backward_kernel});
    for (Tensor& result : results) result.download();
  }

  [[nodiscard]] Experts experts() const {
    Experts result = spec.experts;
    result.gate_up = gate_up.view();
    result.down = down.view();
    if (spec.biased) result.gate_up_bias = gate_up_bias.view();
    if (spec.biased) result.down_bias = down_bias.view();
    return result;
  }

  /// The rows of ids that have no expert come last.
  testing::AssertionResult keeps_zeros() {
    std::int64_t used = 0;
    ids.for_each([&](Index at) { used += ids.get(at) >= 0 && ids.get(at) < static_cast<double>(spec.count) ? 1 : 0; });
    kept.download();
    return holds(kept, [&](Index at) { return at.row < used ? kept.get(at) : 0; }) << " in kept";
  }

  testing::AssertionResult passes() {
    run();
    if (testing::AssertionResult result = keeps_zeros(); !result) return result;
    const auto expected = layer_reference({x, ids, weights, gate_up, down, spec.biased ? &gate_up_bias : nullptr,
                                           spec.biased ? &down_bias : nullptr, out_gradient, spec.experts});
    for (std::size_t which = 0; which < (spec.biased ? 7 : 5); ++which) {
      testing::AssertionResult verdict = is_near(results[which], expected.at(which), spec.tolerance);
      if (!verdict) return verdict << ", in result " << which;
    }
    return testing::AssertionSuccess();
  }

  LayerCase spec;
  Tensor x;
  Tensor ids;
  Tensor weights;
  Tensor gate_up;
  Tensor down;
  Tensor gate_up_bias;
  Tensor down_bias;
  Tensor out_gradient;
  Tensor kept;
  std::vector<Tensor> results;  // as layer_reference() has them
};

class ExpertsLayer : public OnTarget {
 protected:
  static testing::AssertionResult passes(const LayerCase& spec) { return LayerTrial(device(), spec).passes(); }
};
RADDLE_ON(Cpu, ExpertsLayer, unforced(Device::cpu()));
RADDLE_ON(Sim, ExpertsLayer, unforced(Device::sim()));
RADDLE_ON(Cuda, ExpertsLayer, unforced(Device::cuda()));

TEST_P(ExpertsLayer, FusesTheGatherAndSwiglu) {
  EXPECT_TRUE(passes({.kernel = "pingpong_128x16to64x*gathering_swiglu"}));
  EXPECT_TRUE(passes({.x_offset = 1, .kernel = "pingpong_128x16to192x64_2x1*_swiglu"})) << "x is gathered first";
  EXPECT_TRUE(passes({.order = Order::row, .kernel = "cooperative_256x16to128x*gathering_swiglu"}));
  EXPECT_TRUE(passes({.columns = 68, .kernel = "pingpong_128x16to192x64_2x1*_swiglu"})) << "rows end inside a word";
}

TEST_P(ExpertsLayer, WeightGradientsGatherAndXsComesInStrips) {
  const LayerCase spec{.tokens = 100,
                       .columns = 520,
                       .width = 24,
                       .type = DType::f16,
                       .kernel = "pingpong_128x16to64x*gathering_swiglu",
                       .backward_kernel = "depth_cooperative_128x256x64_2x1*gathering",
                       .tolerance = 0.005};
  LayerTrial layer(device(), spec);
  EXPECT_TRUE(layer.passes());
  layer.ids.fill(0);
  layer.ids.set({0, 7, 0}, 2);
  for (const std::int64_t choice : {1, 2}) layer.ids.set({0, 7, choice}, -1);
  for (Tensor* rows : {&layer.x, &layer.out_gradient}) rows->set({0, 7, 0}, NAN);
  layer.run();
  for (const std::size_t which : {3U, 4U}) {
    const Tensor& gradient = layer.results[which];
    EXPECT_TRUE(std::isnan(gradient.get({2, 0, 0})));
    EXPECT_TRUE(std::isfinite(gradient.get({0, 0, 0}))) << "the next expert's token has leaked";
    EXPECT_EQ(gradient.get({1, 0, 0}), 0);
  }
}

TEST_P(ExpertsLayer, TakesGptOssWeightsAsTheyLie) {
  const Experts experts{.gate = Gate::clamped_swiglu, .interleaved = true, .limit = 1.3F};
  EXPECT_TRUE(
      passes({.order = Order::row, .biased = true, .experts = experts, .kernel = "128x16to64x*gathering_interleaved"}));
}

TEST_P(ExpertsLayer, LimitsSwigluFusedOrNotAndPassesNan) {
  const Experts experts{.gate = Gate::limited_swiglu, .limit = 1.3F};
  EXPECT_TRUE(passes({.tokens = 40, .experts = experts, .kernel = "128x16to64x*gathering_limited"}));
  const LayerCase unfused{.tokens = 40,
                          .columns = 36,
                          .width = 70,
                          .type = DType::f32,
                          .order = Order::row,
                          .biased = true,
                          .experts = experts,
                          .tolerance = 1e-4};
  EXPECT_TRUE(passes(unfused));
  for (const std::int64_t column : {0, 70}) {
    LayerTrial spoilt(device(), unfused);
    spoilt.ids.fill(0);
    spoilt.gate_up_bias.set({0, 0, column}, NAN);
    spoilt.run();
    EXPECT_TRUE(std::isnan(spoilt.results[0].get({}))) << (column == 0 ? "a gate" : "an up projection");
  }
}

TEST_P(ExpertsLayer, RunsOddWidthsAndF32Unfused) {
  for (const Gate gate : {Gate::geglu, Gate::geglu_tanh}) {
    EXPECT_TRUE(passes({.tokens = 40,
                        .columns = 36,
                        .width = 70,
                        .type = DType::f32,
                        .order = Order::row,
                        .biased = true,
                        .experts = {.gate = gate, .interleaved = gate == Gate::geglu},
                        .tolerance = 1e-4}));
  }
}

TEST_P(ExpertsLayer, MultipliesInBlockScaledFp8) {
  LayerCase spec{.tokens = 100, .experts = {.recipe = Recipe::block}, .tolerance = 0.5};
  EXPECT_TRUE(passes(spec));
  spec.tolerance = 0.02;
  EXPECT_FALSE(passes(spec)) << "it is as close as bf16";
}

TEST_P(ExpertsLayer, Fp8GivesTheSameBitsWhetherOrNotItsPassesAreFused) {
  const std::string kernel = "128x256x128_1x2*_ab_";
  const Experts halves{.recipe = Recipe::block};
  const Experts in_turns{.interleaved = true, .recipe = Recipe::block};
  for (LayerCase spec : {LayerCase{.tokens = 100, .width = 384, .biased = true, .experts = halves},
                         LayerCase{.tokens = 100, .width = 144, .experts = in_turns}}) {
    spec.kernel = spec.backward_kernel = kernel;
    spec.tolerance = 0.5;
    LayerTrial fused(device(), spec);
    EXPECT_TRUE(fused.passes());
    spec.kept_offset = 1;
    LayerTrial unfused(device(), spec);
    unfused.run();
    for (std::size_t which = 0; which < fused.results.size(); ++which) {
      EXPECT_EQ(fused.results[which].image(), unfused.results[which].image()) << "result " << which;
    }
  }
}

TEST_P(ExpertsLayer, AFewTokensKeepWhatTheSortedBackwardPassReads) {
  const Experts experts{.gate = Gate::clamped_swiglu, .interleaved = true, .limit = 1.3F};
  // The second has more of K than the first launch has in flight at once, and the third than the second launch has.
  for (const LayerCase& spec :
       {LayerCase{.tokens = 1, .choices = 8, .type = DType::f16, .tolerance = 0.01},
        LayerCase{.tokens = 1, .columns = 1160, .width = 264, .type = DType::f16, .x_offset = 1, .tolerance = 0.005},
        LayerCase{.tokens = 2, .choices = 30, .columns = 8, .width = 136, .type = DType::f16, .tolerance = 0.005},
        LayerCase{.tokens = 5, .biased = true, .experts = experts}}) {
    LayerTrial layer(device(), spec);
    EXPECT_TRUE(layer.passes());
    if (on(Device::cpu())) continue;
    const auto call = detail::validate_forward(layer.x.view(), {layer.ids.view(), layer.weights.view()},
                                               layer.experts(), layer.results[0].view(), layer.kept.view(), {});
    EXPECT_EQ(detail::plan_of(call, {})->launches.size(), 2) << "with " << spec.columns << " columns";
  }
}

TEST_P(ExpertsLayer, SortsManyPairsAmongManyExperts) {
  EXPECT_TRUE(passes({.tokens = 700,
                      .choices = 6,
                      .count = 513,
                      .columns = 4,
                      .width = 2,
                      .type = DType::f32,
                      .order = Order::row,
                      .biased = true,
                      .experts = {.gate = Gate::geglu_tanh},
                      .tolerance = 1e-4}));
}

TEST_P(ExpertsLayer, GivesZerosWithoutTokensOrExperts) {
  const LayerCase spec{.columns = 36,
                       .width = 70,
                       .type = DType::f32,
                       .order = Order::row,
                       .experts = {.gate = Gate::geglu, .interleaved = true}};
  for (const std::int64_t tokens : {0, 9}) {
    LayerCase few = spec;
    few.tokens = tokens;
    LayerTrial remote(device(), few);
    remote.ids.fill(4);
    remote.x.fill(NAN);
    remote.weights.fill(NAN);
    EXPECT_TRUE(remote.passes());
    EXPECT_EQ(remote.results[3].get({3, 35, 139}), 0);
  }
}

TEST_P(ExpertsLayer, GivesTheSameBitsOnEveryRunWhetherOrNotItKeeps) {
  const LayerCase spec{.kernel = "pingpong_128x16to64x*gathering_swiglu"};
  LayerTrial first(device(), spec);
  LayerTrial second(device(), spec);
  first.run();
  second.run();
  for (std::size_t which = 0; which < 5; ++which)
    EXPECT_EQ(first.results[which].image(), second.results[which].image());
  Tensor& out = second.results[0];
  out.fill(0);
  out.upload();
  moe_experts(second.x.view(), {second.ids.view(), second.weights.view()}, second.experts(), out.view(), {},
              {.kernel = on(Device::cpu()) ? "" : spec.kernel});
  out.download();
  EXPECT_EQ(out.image(), first.results[0].image());
}

TEST_P(ExpertsLayer, RefusesByNameBeforeItWrites) {
  LayerTrial layer(device(), {});
  Tensor& out = layer.results[0];
  out.upload();
  const auto refusal = [&](const Experts& experts, const View& target, const Options& options = {}) -> std::string {
    try {
      moe_experts(layer.x.view(), {layer.ids.view(), layer.weights.view()}, experts, target, {}, options);
    } catch (const Error& error) {
      return error.what();
    }
    return "it ran";
  };
  Experts experts = layer.experts();
  EXPECT_NE(refusal(experts, layer.x.view()).find("overlaps x"), std::string::npos);
  EXPECT_NE(refusal(experts, out.view(), {.kernel = "nothing"}).find("no product of the layer"), std::string::npos);
  if (!on(Device::cpu())) {
    EXPECT_NE(refusal(experts, out.view(), {.kernel = "nothing"}).find("one that fits is"), std::string::npos);
    Experts in_fp8 = experts;
    in_fp8.recipe = Recipe::block;
    EXPECT_NE(refusal(in_fp8, out.view(), {.sm_limit = 1, .kernel = "_1x2_"}).find("sm_limit 1"), std::string::npos);
  }
  View repeating = out.view();
  repeating.strides[0] = 0;
  EXPECT_NE(refusal(experts, repeating).find("overlaps itself"), std::string::npos);
  Experts unused = experts;
  unused.limit = 10;
  EXPECT_TRUE(refusal(unused, out.view()).starts_with("moe_experts: limit is 10, but only"));
  unused.gate = Gate::limited_swiglu;
  unused.alpha = 2;
  EXPECT_TRUE(refusal(unused, out.view()).starts_with("moe_experts: alpha is 2, but only"));
  const auto backward = [&](const ExpertGradients& gradients) {
    moe_experts_backward(layer.x.view(), {layer.ids.view(), layer.weights.view()}, experts, layer.kept.view(),
                         layer.out_gradient.view(), gradients);
  };
  EXPECT_THROW(backward({.x = layer.out_gradient.view()}), Error);
  EXPECT_THROW(backward({.x = repeating}), Error);
  experts.gate_up = experts.gate_up.transposed();
  EXPECT_EQ(refusal(experts, out.view()),
            "moe_experts: gate_up is 4x144x136, but with x of 150x136, ids of 150x3 and down of 4x72x136 it must be "
            "4x136x144");
  EXPECT_TRUE(out.unchanged());
}

}  // namespace
}  // namespace raddle::test
