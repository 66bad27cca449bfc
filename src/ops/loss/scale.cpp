#include "src/ops/loss/scale.hpp"

#include <fmt/format.h>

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
  const PlacedMatrix source = plan.input(ScaleSlot::source, "the gradient", scaling[ScaleSlot::source].matrix);
  const PlacedMatrix factors =
      plan.input(ScaleSlot::factors, "the incoming gradient", scaling[ScaleSlot::factors].matrix);
  const PlacedMatrix target = scaling[ScaleSlot::target];
  plan.list({ScaleSlot::target, "the result", target.matrix, Operand::Role::output, ScaleSlot::source});
  add_scale_rows(plan, {source, target, factors}, "multiplies a gradient by the incoming one");
}

}  // namespace

void scale_gradient(const ConstView& source, const ConstView& factors, const View& target, const Options& options) {
  check_options(options);
  check_rank("the gradient", source, 2, "[R,C]");
  PassValidator<GradientScaling> pass{{{}, {}, source.device}, [&] { return "a gradient of " + shape_of(source); }};
  pass.add(ScaleSlot::source, source, {source.shape[0], source.shape[1]}, kReals);
  pass.add(ScaleSlot::factors, factors, {source.shape[0]}, {DType::f32});
  pass.add(ScaleSlot::target, target, {source.shape[0], source.shape[1]}, kReals);
  run(std::move(pass.call), options);
}

}  // namespace raddle::detail
