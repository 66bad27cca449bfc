#include "src/ops/loss/scale.hpp"

#include "kernels/loss_scale/host.hpp"
#include "src/ops/layer/arguments.hpp"

namespace raddle::detail {
namespace {

enum class ScaleSlot : unsigned char { workspace, source, factors, target, end };

struct GradientScaling : SlotMatrices<ScaleSlot::end> {
  static constexpr bool is_backward = true;  // NOLINT(readability-identifier-naming): as a layer's passes have it
};

const char* name_of(ScaleSlot slot, bool /*is_backward*/) {
  return std::array{"the workspace", "the gradient", "the incoming gradient", "the result"}.at(
      static_cast<std::size_t>(slot));
}

Hash hash_of(const GradientScaling& scaling) { return Hash().add(scaling[ScaleSlot::target].matrix); }

void lower(PlanBuilder& plan, const GradientScaling& scaling) {
  using enum ScaleSlot;
  for (const ScaleSlot slot : {source, factors}) plan.input(slot, name_of(slot, true), scaling[slot].matrix);
  plan.list({target, name_of(target, true), scaling[target].matrix, Operand::Role::output, source});
  add_scale_rows(plan, {scaling[source], scaling[target], scaling[factors]},
                 "multiplies a gradient by the incoming one");
}

ValidCall<GradientScaling> validate_scaling(const ConstView& source, const ConstView& factors, const View& target) {
  check_rank("the gradient", source, 2, "[R,C]");
  PassValidator<GradientScaling> pass{{{}, {}, source.device}, [&] { return "a gradient of " + shape_of(source); }};
  pass.add(ScaleSlot::source, source, {source.shape[0], source.shape[1]}, kReals);
  pass.add(ScaleSlot::factors, factors, {source.shape[0]}, {DType::f32});
  pass.add(ScaleSlot::target, target, {source.shape[0], source.shape[1]}, kReals);
  return pass.call;
}

}  // namespace

void scale_gradient(const ConstView& source, const ConstView& factors, const View& target, const Options& options) {
  check_options(options);
  run(validate_scaling(source, factors, target), options);
}

}  // namespace raddle::detail
