#include <fmt/format.h>

#include "src/ops/mlp/mlp.hpp"

namespace raddle {
namespace detail {
namespace {

/// Has checked the arguments that both passes have.
PassValidator<MlpPass> mlp_validator(bool is_backward, const ConstView& x, const GatedMlp& mlp,
                                     const Options& options) {
  check_options(options);
  check_rank("x", x, 2, "[T,H]");
  check_rank("gate", mlp.gate, 2, "[I,H]");
  check_gate("activation", mlp.activation, mlp.alpha, mlp.limit);
  if (mlp.recipe) check_enum("recipe", *mlp.recipe);
  if (mlp.recipe == Recipe::block_1d) refuse("recipe is block_1d, but it must be tensor, row or block");

  PassValidator<MlpPass> pass{{{{}, is_backward, mlp.activation, mlp.recipe}, {}, x.device}, [&] {
                                return fmt::format("x of {} and {} rows in gate", shape_of(x), mlp.gate.shape[0]);
                              }};
  const std::int64_t columns = x.shape[1];
  const std::int64_t width = mlp.gate.shape[0];
  pass.add(MlpSlot::x, x, {x.shape[0], columns}, kReals);
  pass.add(MlpSlot::gate, mlp.gate, {width, columns}, {x.dtype});
  pass.add(MlpSlot::up, mlp.up, {width, columns}, {x.dtype});
  pass.add(MlpSlot::down, mlp.down, {columns, width}, {x.dtype});
  if (2 * width > kMaxExtent) refuse("gate has {} rows, but the limit is {}", width, kMaxExtent / 2);
  pass.call.arguments[MlpSlot::alpha].number = mlp.alpha;
  pass.call.arguments[MlpSlot::limit].number = mlp.limit;
  pass.call.arguments[MlpSlot::one].number = 1;
  return pass;
}

}  // namespace

const char* name_of(MlpSlot slot, bool is_backward) {
  constexpr std::array kNames{
      "the workspace",  "x", "gate", "up", "down", "kept", "out", "x's gradient", "gate's gradient", "up's gradient",
      "down's gradient"};
  return slot == MlpSlot::out && is_backward ? "out_gradient" : kNames.at(static_cast<std::size_t>(slot));
}

ValidCall<MlpPass> validate_forward(const ConstView& x, const GatedMlp& mlp, const View& out,
                                    const std::optional<View>& kept, const Options& options) {
  PassValidator<MlpPass> pass = mlp_validator(false, x, mlp, options);
  pass.add(MlpSlot::out, out, {x.shape[0], x.shape[1]}, {x.dtype});
  pass.add(MlpSlot::kept, kept, {x.shape[0], 2 * mlp.gate.shape[0]}, {x.dtype});
  return pass.call;
}

ValidCall<MlpPass> validate_backward(const ConstView& x, const GatedMlp& mlp, const ConstView& kept,
                                     const ConstView& out_gradient, const MlpGradients& gradients,
                                     const Options& options) {
  PassValidator<MlpPass> pass = mlp_validator(true, x, mlp, options);
  const std::int64_t tokens = x.shape[0];
  const std::int64_t columns = x.shape[1];
  const std::int64_t width = mlp.gate.shape[0];
  pass.add(MlpSlot::kept, kept, {tokens, 2 * width}, {x.dtype});
  pass.add(MlpSlot::out, out_gradient, {tokens, columns}, {x.dtype});
  pass.add(MlpSlot::x_gradient, gradients.x, {tokens, columns}, {x.dtype});
  pass.add(MlpSlot::gate_gradient, gradients.gate, {width, columns}, kReals);
  pass.add(MlpSlot::up_gradient, gradients.up, {width, columns}, kReals);
  pass.add(MlpSlot::down_gradient, gradients.down, {columns, width}, kReals);
  return pass.call;
}

}  // namespace detail

void gated_mlp(const ConstView& x, const GatedMlp& mlp, const View& out, const std::optional<View>& kept,
               const Options& options) {
  const detail::CallName name("gated_mlp");
  detail::run(detail::validate_forward(x, mlp, out, kept, options), options);
}

void gated_mlp_backward(const ConstView& x, const GatedMlp& mlp, const ConstView& kept, const ConstView& out_gradient,
                        const MlpGradients& gradients, const Options& options) {
  const detail::CallName name("gated_mlp_backward");
  detail::run(detail::validate_backward(x, mlp, kept, out_gradient, gradients, options), options);
}

}  // namespace raddle
