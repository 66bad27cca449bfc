// The gated MLP, forward and backward, fused and not. Its reference is an experts layer with one expert.
#include <cmath>

#include "src/ops/mlp/mlp.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/layer_reference.hpp"

namespace raddle::test {
namespace {

struct MlpCase {
  std::int64_t tokens = 150;
  std::int64_t columns = 136;
  std::int64_t width = 200;
  DType type = DType::bf16;
  int up_offset = 0;
  int kept_offset = 0;
  GatedMlp mlp{};
  Options options{};
  double tolerance = 0.02;
};

class MlpTrial {
 public:
  MlpTrial(Device device, MlpCase given)
      : spec(std::move(given)),
        x(device, {spec.type}, {0, spec.tokens, spec.columns}),
        gate(device, {spec.type}, {0, spec.width, spec.columns}),
        up(device, {spec.type, Order::row, spec.up_offset}, {0, spec.width, spec.columns}),
        down(device, {spec.type, Order::column}, {0, spec.width, spec.columns}),
        out_gradient(device, {spec.type}, x_extents()),
        kept(device, {spec.type, Order::row, spec.kept_offset}, {0, spec.tokens, 2 * spec.width}),
        out(device, {spec.type}, x_extents()),
        x_gradient(device, {spec.type}, x_extents()),
        gate_up_gradient(device, {spec.type, Order::column}, {0, spec.columns, 2 * spec.width}),
        down_gradient(device, {spec.type, Order::column}, {0, spec.width, spec.columns}) {
    if (device == Device::cpu()) spec.options = {};
    std::mt19937 random(1);
    for (Tensor* tensor : {&x, &out_gradient}) fill_with_few_bits(*tensor, 1, random);
    for (Tensor* tensor : {&gate, &up, &down}) fill_with_few_bits(*tensor, 0.25, random);
    for (Tensor* tensor : {&x, &gate, &up, &down, &out_gradient, &kept}) tensor->upload();
    for (Tensor* tensor : results()) tensor->upload();
  }

  [[nodiscard]] std::array<Tensor*, 4> results() { return {&out, &x_gradient, &gate_up_gradient, &down_gradient}; }

  [[nodiscard]] GatedMlp mlp() const {
    GatedMlp result = spec.mlp;
    result.gate = gate.view();
    result.up = up.view();
    result.down = down.view().transposed();
    return result;
  }

  [[nodiscard]] MlpGradients gradients() const {
    View of_gate = gate_up_gradient.view().transposed();
    of_gate.shape[0] = spec.width;
    View of_up = of_gate;
    of_up.data = static_cast<std::byte*>(of_gate.data) + spec.width * of_gate.strides[0] * size_of(spec.type);
    return {x_gradient.view(), of_gate, of_up, down_gradient.view().transposed()};
  }

  void run(const MlpGradients& wanted) {
    gated_mlp(x.view(), mlp(), out.view(), kept.view(), spec.options);
    gated_mlp_backward(x.view(), mlp(), kept.view(), out_gradient.view(), wanted, spec.options);
    for (Tensor* tensor : results()) tensor->download();
  }

  /// Those that apply a gate in a pass of their own.
  [[nodiscard]] std::int64_t gate_passes() const {
    const auto count = [this](const auto& call) {
      return std::ranges::count_if(detail::plan_of(call, spec.options)->launches, [](const detail::Launch& launch) {
        return launch.purpose.starts_with("applies the gate");
      });
    };
    return count(detail::validate_forward(x.view(), mlp(), out.view(), kept.view(), spec.options)) +
           count(
               detail::validate_backward(x.view(), mlp(), kept.view(), out_gradient.view(), gradients(), spec.options));
  }

  testing::AssertionResult passes() {
    run(gradients());
    Tensor gate_up(Device::cpu(), {spec.type}, {0, spec.columns, 2 * spec.width});
    gate_up.for_each([&](Index at) {
      gate_up.set(at, (at.column < spec.width ? gate : up).get({0, at.column % spec.width, at.row}));
    });
    Tensor ids(Device::cpu(), {DType::i32}, {0, spec.tokens, 1});
    Tensor weights(Device::cpu(), {DType::f32}, {0, spec.tokens, 1});
    ids.fill(0);
    weights.fill(1);
    const Experts experts{.gate = spec.mlp.activation, .alpha = spec.mlp.alpha, .limit = spec.mlp.limit};
    const auto expected = layer_reference({x, ids, weights, gate_up, down, nullptr, nullptr, out_gradient, experts});
    for (const std::size_t which : {0U, 1U, 2U, 3U}) {
      auto verdict = is_near(*results().at(which), expected.at(which < 2 ? which : which + 1), spec.tolerance);
      if (!verdict) return verdict << ", in result " << which;
    }
    return testing::AssertionSuccess();
  }

  MlpCase spec;
  Tensor x;
  Tensor gate;
  Tensor up;
  Tensor down;  // transposed, as are the last two
  Tensor out_gradient;
  Tensor kept;
  Tensor out;
  Tensor x_gradient;
  Tensor gate_up_gradient;
  Tensor down_gradient;

 private:
  [[nodiscard]] Index x_extents() const { return {0, spec.tokens, spec.columns}; }
};

void expect_same_bits(MlpTrial& one, MlpTrial& other) {
  for (std::size_t which = 0; which < 4; ++which)
    EXPECT_TRUE(one.results().at(which)->image() == other.results().at(which)->image()) << "result " << which;
}

class Mlp : public OnTarget {
 protected:
  static void expect_right(const MlpCase& spec, std::int64_t gate_passes) {
    MlpTrial trial(device(), spec);
    EXPECT_TRUE(trial.passes()) << spec.options.kernel;
    if (!on(Device::cpu()) && hopper()) {
      EXPECT_EQ(trial.gate_passes(), gate_passes) << spec.options.kernel;
    }
  }
};
RADDLE_ON(Cpu, Mlp, unforced(Device::cpu()));
RADDLE_ON(Sim, Mlp, unforced(Device::sim()));
RADDLE_ON(Cuda, Mlp, unforced(Device::cuda()));

TEST_P(Mlp, FusesTheGateAndItsDerivative) {
  expect_right({.tokens = 200, .options = {.sm_limit = 2, .kernel = "pingpong_128x192x64_2x1*swiglu"}}, 0);
  expect_right({.options = {.kernel = "256x72to128x64_1x2*swiglu"}}, 0);
  expect_right({.tokens = 70, .options = {.kernel = "_128x32x*swiglu", .schedule = {Split::serial, 2}}}, 0);
}

TEST_P(Mlp, GivesTheSameBitsWhenAWeightOrWhatIsKeptIsUnaligned) {
  MlpCase spec{.type = DType::f16,
               .mlp = {.activation = Gate::clamped_swiglu, .limit = 1.3F},
               .options = {.batch_invariant = true},
               .tolerance = 0.005};
  MlpTrial fused(device(), spec);
  EXPECT_TRUE(fused.passes());
  spec.up_offset = 1;
  expect_right(spec, 1);
  spec.kept_offset = 1;
  MlpTrial unfused(device(), spec);
  unfused.run(unfused.gradients());
  expect_same_bits(fused, unfused);
}

TEST_P(Mlp, RunsOddWidthsAndF32Unfused) {
  expect_right({.tokens = 40,
                .columns = 36,
                .width = 70,
                .type = DType::f32,
                .mlp = {.activation = Gate::geglu},
                .tolerance = 1e-4},
               2);
}

TEST_P(Mlp, Fp8GivesTheSameBitsWhetherOrNotItIsFused) {
  for (const Recipe recipe : {Recipe::tensor, Recipe::row, Recipe::block}) {
    MlpCase spec{.width = 256, .mlp = {.recipe = recipe}, .options = {.schedule = {Split::none}}, .tolerance = 1};
    MlpTrial fused(device(), spec);
    spec.kept_offset = 1;
    MlpTrial unfused(device(), spec);
    for (MlpTrial* trial : {&fused, &unfused}) {
      // A scale that went to another token, feature or weight would show.
      for (Tensor* tensor : {&trial->x, &trial->up, &trial->out_gradient}) {
        tensor->for_each(
            [&](Index at) { tensor->set(at, tensor->get(at) * (at.row % 3 == 0 || at.row >= 128 ? 0.5 : 1)); });
        tensor->upload();
      }
    }
    EXPECT_TRUE(fused.passes()) << detail::name_of(recipe);
    unfused.run(unfused.gradients());
    expect_same_bits(fused, unfused);
    if (!on(Device::cpu())) {
      EXPECT_EQ(fused.gate_passes(), recipe == Recipe::block ? 1 : 0);
    }
    fused.spec.tolerance = 0.02;
    EXPECT_FALSE(fused.passes()) << "it is as close as bf16";
  }
}

TEST_P(Mlp, WritesOnlyTheWantedGradients) {
  const MlpCase spec{.tokens = 40, .columns = 36, .width = 70, .type = DType::f32, .mlp = {.activation = Gate::geglu}};
  MlpTrial all(device(), spec);
  all.run(all.gradients());
  MlpTrial some(device(), spec);
  const auto untouched = some.gate_up_gradient.image();
  some.run({.down = some.gradients().down});
  some.run({.x = some.gradients().x});
  EXPECT_EQ(some.down_gradient.image(), all.down_gradient.image());
  EXPECT_EQ(some.x_gradient.image(), all.x_gradient.image());
  EXPECT_EQ(some.gate_up_gradient.image(), untouched);
}

TEST_P(Mlp, RefusesByNameBeforeItWrites) {
  MlpTrial trial(device(), {});
  const auto refusal = [&](const GatedMlp& mlp, const View& target) -> std::string {
    try {
      gated_mlp(trial.x.view(), mlp, target);
    } catch (const Error& error) {
      return error.what();
    }
    return "it ran";
  };
  GatedMlp mlp = trial.mlp();
  EXPECT_NE(refusal(mlp, trial.x.view()).find("overlaps x"), std::string::npos);
  mlp.down = trial.down.view();
  EXPECT_EQ(refusal(mlp, trial.out.view()),
            "gated_mlp: down is 200x136, but with x of 150x136 and 200 rows in gate it must be 136x200");
  mlp.recipe = Recipe::block_1d;
  EXPECT_EQ(refusal(mlp, trial.out.view()), "gated_mlp: recipe is block_1d, but it must be tensor, row or block");
  EXPECT_TRUE(trial.out.unchanged());
}

}  // namespace
}  // namespace raddle::test
