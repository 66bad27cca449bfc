// Packed weights in the experts layer and the gated MLP, in both passes.
#include <gmock/gmock.h>

#include "src/ops/mlp/mlp.hpp"
#include "src/ops/moe/layer.hpp"
#include "tests/contract/target.hpp"
#include "tests/support/layer_reference.hpp"
#include "tests/support/packed_trial.hpp"

namespace raddle::test {
namespace {

struct PackedLayerCase {
  PackedLayout coding{};
  std::int64_t columns = 192;
  std::int64_t width = 192;
  bool interleaved = false;
  bool is_dense = false;  // an MLP, which is one expert that every token chooses
  std::int64_t tokens = 50;
  Options options{};
};

class PackedLayerTrial {
 public:
  PackedLayerTrial(Device device, PackedLayerCase given)
      : spec_(std::move(given)),
        count_(spec_.is_dense ? 1 : 4),
        choices_(spec_.is_dense ? 1 : 2),
        first_(device, layout(spec_.is_dense ? spec_.width : 2 * spec_.width, spec_.columns), 0.25, 1),
        up_(device, layout(spec_.width, spec_.columns), 0.25, 2),
        down_(device, layout(spec_.columns, spec_.width), 0.25, 3),
        x_(device, {}, {0, spec_.tokens, spec_.columns}),
        out_gradient_(device, {}, {0, spec_.tokens, spec_.columns}),
        out_(device, {}, {0, spec_.tokens, spec_.columns}),
        x_gradient_(device, {}, {0, spec_.tokens, spec_.columns}),
        ids_(device, {DType::i32}, {0, spec_.tokens, choices_}),
        weights_(device, {DType::f32}, {0, spec_.tokens, choices_}),
        weights_gradient_(device, {DType::f32}, {0, spec_.tokens, choices_}),
        gate_up_bias_(device, {}, {0, count_, 2 * spec_.width}),
        down_bias_(device, {}, {0, count_, spec_.columns}),
        kept_(device, {}, {0, spec_.tokens * choices_, 2 * spec_.width}) {
    if (device == Device::cpu()) spec_.options = {};
    std::mt19937 random(1);
    for (Tensor* tensor : {&x_, &out_gradient_, &weights_, &gate_up_bias_, &down_bias_})
      fill_with_few_bits(*tensor, 1, random);
    // Expert 1 has no token, and 4 does not exist.
    ids_.for_each([&](Index at) { ids_.set(at, spec_.is_dense ? 0 : std::array{0, 2, 3, 3, 4}.at(random() % 5)); });
    if (spec_.is_dense) weights_.fill(1);
    for (Tensor* tensor : {&x_, &out_gradient_, &out_, &x_gradient_, &ids_, &weights_, &weights_gradient_,
                           &gate_up_bias_, &down_bias_, &kept_})
      tensor->upload();
  }

  [[nodiscard]] Experts experts() const {
    return {.gate_up_bias = gate_up_bias_.view(),
            .down_bias = down_bias_.view(),
            .interleaved = spec_.interleaved,
            .packed_gate_up = first_.packed,
            .packed_down = down_.packed};
  }
  [[nodiscard]] GatedMlp mlp() const {
    return {.packed_gate = first_.packed, .packed_up = up_.packed, .packed_down = down_.packed};
  }

  /// What the forward pass does, a line for each launch.
  [[nodiscard]] std::string forward_plan() const {
    const Options& options = spec_.options;
    return detail::explain(
        spec_.is_dense
            ? *detail::plan_of(detail::validate_forward(x_.view(), mlp(), out_.view(), {}, options), options)
            : *detail::plan_of(detail::validate_forward(x_.view(), routing(), experts(), out_.view(), {}, options),
                               options));
  }

  void run_backward(const Experts& given, const ExpertGradients& gradients) const {
    moe_experts_backward(x_.view(), routing(), given, kept_.view(), out_gradient_.view(), gradients);
  }

  testing::AssertionResult passes() {
    if (spec_.is_dense) {
      gated_mlp(x_.view(), mlp(), out_.view(), kept_.view(), spec_.options);
      gated_mlp_backward(x_.view(), mlp(), kept_.view(), out_gradient_.view(), {.x = x_gradient_.view()});
    } else {
      moe_experts(x_.view(), routing(), experts(), out_.view(), kept_.view(), spec_.options);
      run_backward(experts(), {.x = x_gradient_.view(), .routing_weights = weights_gradient_.view()});
    }
    Tensor gate_up(Device::cpu(), {DType::f32}, {count_, spec_.columns, 2 * spec_.width});
    Tensor down(Device::cpu(), {DType::f32}, {count_, spec_.width, spec_.columns});
    gate_up.for_each([&](Index at) {
      const bool is_up = spec_.is_dense && at.column >= spec_.width;
      gate_up.set(at,
                  (is_up ? up_ : first_).value({at.batch, at.column - (is_up ? spec_.width : 0), at.row}, DType::bf16));
    });
    down.for_each([&](Index at) { down.set(at, down_.value({at.batch, at.column, at.row}, DType::bf16)); });
    const auto expected = layer_reference({x_, ids_, weights_, gate_up, down, spec_.is_dense ? nullptr : &gate_up_bias_,
                                           spec_.is_dense ? nullptr : &down_bias_, out_gradient_, experts()});
    const std::array results{&out_, &x_gradient_, &weights_gradient_};
    for (std::size_t which = 0; which < (spec_.is_dense ? 2 : 3); ++which) {
      results.at(which)->download();
      auto verdict = is_near(*results.at(which), expected.at(which), 0.02);
      if (!verdict) return verdict << ", in result " << which;
    }
    return testing::AssertionSuccess();
  }

 private:
  [[nodiscard]] Routing routing() const { return {ids_.view(), weights_.view()}; }
  [[nodiscard]] PackedLayout layout(std::int64_t rows, std::int64_t columns) const {
    PackedLayout result = spec_.coding;
    result.matrices = count_;
    result.rows = rows;
    result.columns = columns;
    return result;
  }

  PackedLayerCase spec_;
  std::int64_t count_;
  std::int64_t choices_;
  RandomWeight first_;
  RandomWeight up_;  // of an MLP
  RandomWeight down_;
  Tensor x_;
  Tensor out_gradient_;
  Tensor out_;
  Tensor x_gradient_;
  Tensor ids_;
  Tensor weights_;
  Tensor weights_gradient_;
  Tensor gate_up_bias_;
  Tensor down_bias_;
  Tensor kept_;
};

constexpr PackedLayout kMxfp4{.format = WeightFormat::mxfp4, .group_size = 32, .scale_type = ScaleType::e8m0};
constexpr PackedLayout kNvfp4{
    .format = WeightFormat::nvfp4, .group_size = 16, .scale_type = ScaleType::e4m3, .has_global_scale = true};

class PackedLayer : public OnTarget {
 protected:
  static void expect_right(const PackedLayerCase& spec, bool fuses_gate) {
    PackedLayerTrial trial(device(), spec);
    EXPECT_TRUE(trial.passes());
    if (on(Device::cpu()) || !hopper()) return;
    EXPECT_THAT(trial.forward_plan(), testing::Not(testing::HasSubstr("expands")));
    EXPECT_EQ(trial.forward_plan().find("sm90_gate") == std::string::npos, fuses_gate) << trial.forward_plan();
  }
};
RADDLE_ON(Cpu, PackedLayer, unforced(Device::cpu()));
RADDLE_ON(Sim, PackedLayer, unforced(Device::sim()));
RADDLE_ON(Cuda, PackedLayer, unforced(Device::cuda()));

TEST_P(PackedLayer, ExpertsGatherDecodeAndApplyTheGateInOneKernel) {
  expect_right({.coding = kMxfp4, .width = 96, .interleaved = true}, true);
  expect_right({.coding = kNvfp4, .options = {.sm_limit = 2}}, true);
}

TEST_P(PackedLayer, ExpertsTakeScatteredGroupsAndHalvesThatAreNotWholePanels) {
  expect_right({.coding = {.group_size = 32, .has_zeros = true, .has_order = true}, .width = 96}, false);
}

TEST_P(PackedLayer, AnMlpReadsBothWeightsInOneKernelUnlessEachHasItsOwnScale) {
  expect_right({.coding = {.group_size = 64}, .is_dense = true}, true);
  expect_right({.coding = kNvfp4, .is_dense = true, .tokens = 5}, false);
}

TEST_P(PackedLayer, RefusesWhatPackedWeightsCannotDo) {
  const PackedLayerTrial trial(device(), {.coding = kMxfp4});
  const auto refused = [](const char* text) { return testing::ThrowsMessage<Error>(testing::HasSubstr(text)); };
  Experts experts = trial.experts();
  EXPECT_THAT([&] { trial.run_backward(experts, {.down = View()}); }, refused("down is packed and has none"));
  experts.recipe = Recipe::block;
  EXPECT_THAT([&] { trial.run_backward(experts, {}); }, refused("takes neither a recipe nor scales"));
  experts = trial.experts();
  experts.gate_up = experts.down_bias.value();
  EXPECT_THAT([&] { trial.run_backward(experts, {}); }, refused("gate_up is given both as a view and packed"));
  experts = trial.experts();
  experts.packed_gate_up = experts.packed_down;
  EXPECT_THAT([&] { trial.run_backward(experts, {}); }, refused("gate_up is packed as 4x192x192"));
}

}  // namespace
}  // namespace raddle::test
