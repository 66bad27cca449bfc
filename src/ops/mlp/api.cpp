#include <fmt/format.h>

#include "src/ops/mlp/mlp.hpp"

namespace raddle {
namespace detail {
namespace {

std::int64_t width_of(const GatedMlp& mlp) {
  return mlp.packed_gate ? mlp.packed_gate->layout.rows : mlp.gate.shape[0];
}

/// Has checked the arguments that both passes have.
PassValidator<MlpPass> mlp_validator(bool is_backward, const ConstView& x, const GatedMlp& mlp,
                                     const Options& options) {
  check_options(options);
  check_rank("x", x, 2, "[T,H]");
  mlp.packed_gate ? check_layout("gate", mlp.packed_gate->layout) : check_rank("gate", mlp.gate, 2, "[I,H]");
  check_gate("activation", mlp.activation, mlp.alpha, mlp.limit);
  if (mlp.recipe) check_enum("recipe", *mlp.recipe);
  if (mlp.recipe == Recipe::block_1d) refuse("recipe is block_1d, but it must be tensor, row or block");

  PassValidator<MlpPass> pass{{{{}, is_backward, mlp.activation, mlp.recipe}, {}, x.device},
                              [&] { return fmt::format("x of {} and {} rows in gate", shape_of(x), width_of(mlp)); }};
  const std::int64_t columns = x.shape[1];
  const std::int64_t width = width_of(mlp);
  pass.add(MlpSlot::x, x, {x.shape[0], columns}, kReals);
  const auto add = [&](MlpSlot slot, const ConstView& view, const std::optional<PackedWeight>& packed, std::int64_t n,
                       std::int64_t k) {
    if (!packed) return pass.add(slot, view, {n, k}, {x.dtype});
    if (mlp.recipe) refuse("recipe is set, but {} is packed, and takes none", Name(name_of(slot, false)));
    pass.add_packed(slot, *packed, view, decoded_shape(x.dtype, 1, n, k));
  };
  add(MlpSlot::gate, mlp.gate, mlp.packed_gate, width, columns);
  add(MlpSlot::up, mlp.up, mlp.packed_up, width, columns);
  add(MlpSlot::down, mlp.down, mlp.packed_down, columns, width);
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
  pass.add(MlpSlot::kept, kept, {x.shape[0], 2 * width_of(mlp)}, {x.dtype});
  return pass.call;
}

ValidCall<MlpPass> validate_backward(const ConstView& x, const GatedMlp& mlp, const ConstView& kept,
                                     const ConstView& out_gradient, const MlpGradients& gradients,
                                     const Options& options) {
  PassValidator<MlpPass> pass = mlp_validator(true, x, mlp, options);
  const std::int64_t tokens = x.shape[0];
  const std::int64_t columns = x.shape[1];
  const std::int64_t width = width_of(mlp);
  pass.add(MlpSlot::kept, kept, {tokens, 2 * width}, {x.dtype});
  pass.add(MlpSlot::out, out_gradient, {tokens, columns}, {x.dtype});
  pass.add(MlpSlot::x_gradient, gradients.x, {tokens, columns}, {x.dtype});
  pass.check_trainable(MlpSlot::gate, gradients.gate);
  pass.check_trainable(MlpSlot::up, gradients.up);
  pass.check_trainable(MlpSlot::down, gradients.down);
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
