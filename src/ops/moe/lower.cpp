#include "src/ops/moe/layer.hpp"

#include <fmt/format.h>

#include "kernels/moe_routing/host.hpp"
#include "kernels/moe_rows/host.hpp"
#include "src/core/names.hpp"
#include "src/core/refuse.hpp"
#include "src/ops/moe/few_tokens.hpp"
#include "src/ops/moe/parts.hpp"

namespace raddle::detail {
namespace {

using enum LayerSlot;

void list_operands(PlanBuilder& plan, const Layer& layer) {
  for (std::size_t index = 0; index < layer.matrices.size(); ++index) {
    const std::optional<Matrix>& matrix = layer.matrices[index];
    if (!matrix) continue;
    const auto slot = static_cast<LayerSlot>(index);
    const bool written = slot >= (layer.is_backward ? x_gradient : kept);
    plan.list(
        {slot, name_of(slot, layer.is_backward), *matrix, written ? Operand::Role::output : Operand::Role::input});
  }
}

void forward(PlanBuilder& plan, const Layer& layer, LayerParts& parts) {
  const Factor hidden = parts.activate();
  const PlacedMatrix rows = parts.take_rows(layer.columns());
  parts.multiply(hidden, {layer[down], layer.find(down_scales), layer.find(down_bias)}, rows);
  add_combine(plan, rows, layer[out], parts.sorting(), true, layer.find(kept));
}

/// From the output's gradient, through the down projection and the gate.
void backward_down(PlanBuilder& plan, const Layer& layer, LayerParts& parts, const PlacedMatrix& gradient) {
  const PlanBuilder::Scope scope(plan);
  const GateOperands derivative = parts.take_derivative(gradient);
  const auto wanted = layer.find(down_gradient);
  const auto bias = layer.find(down_bias_gradient);
  const Forms rows = parts.sorted(layer[out], {.plain = bias.has_value(), .rows = true, .columns = wanted.has_value()});
  if (bias) parts.bias_gradient(rows.plain, true, *bias);
  parts.differentiate(rows.rows, derivative);
  if (const auto target = layer.find(routing_gradient)) {
    add_routing_gradient(plan, {layer[ids], derivative.dots, layer[out], layer.find(down_bias), *target},
                         parts.sorting());
  }
  if (wanted) parts.weight_gradient(parts.forms(derivative.hidden, {.columns = true}).columns, rows.columns, *wanted);
}

void backward(PlanBuilder& plan, const Layer& layer, LayerParts& parts) {
  const auto of_weights = layer.find(gate_up_gradient);
  const auto of_x = layer.find(x_gradient);
  const PlacedMatrix gradient = parts.take_rows(2 * layer.width());
  backward_down(plan, layer, parts, gradient);
  if (const auto wanted = layer.find(gate_up_bias_gradient)) parts.bias_gradient(gradient, false, *wanted);
  const Forms factors = parts.forms(gradient, {.rows = of_x.has_value(), .columns = of_weights.has_value()});
  if (of_weights) {
    const PlanBuilder::Scope scope(plan);
    parts.weight_gradient(parts.sorted(layer[x], {.columns = true}).columns, factors.columns, *of_weights);
  }
  if (of_x) {
    const PlacedMatrix rows = parts.take_rows(layer.columns());
    parts.multiply(factors.rows, Weights{layer[gate_up], layer.find(gate_up_scales)}.transposed(), rows);
    add_combine(plan, rows, *of_x, parts.sorting(), false);
  }
}

}  // namespace

Hash hash_of(const Layer& layer) {
  return Hash().add(layer[x].matrix).add(layer[down].matrix).add(layer.pairs(), layer.is_backward);
}

void lower(PlanBuilder& plan, const Layer& layer) {
  list_operands(plan, layer);
  plan.describe(fmt::format("the {} pass of {} of {}x{} for {} and {}, in {}",
                            layer.is_backward ? "backward" : "forward", counted(layer.count(), "expert"),
                            layer.columns(), layer.width(), counted(layer.tokens(), "token"),
                            counted(layer.pairs(), "choice"), layer.in_fp8 ? "fp8" : name_of(layer.type())));
  if (suits_few_tokens(plan, layer)) return lower_few_tokens(plan, layer);
  LayerParts parts(plan, layer);
  (layer.is_backward ? backward : forward)(plan, layer, parts);
  if (const std::string& pattern = plan.preferences().kernel; !pattern.empty() && !parts.has_forced_kernel()) {
    refuse<Error::Kind::no_kernel>("kernel is '{}', but no product of the layer has such a kernel", pattern);
  }
}

}  // namespace raddle::detail
