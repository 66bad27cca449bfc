#include "src/ops/moe/layer.hpp"

#include <fmt/format.h>

#include "kernels/moe_routing/host.hpp"
#include "kernels/moe_rows/host.hpp"
#include "src/core/names.hpp"
#include "src/core/refuse.hpp"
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
  const PlacedMatrix hidden = parts.take_rows(layer.width());
  parts.activate(hidden);
  const PlacedMatrix rows = parts.take_rows(layer.columns());
  parts.multiply(hidden, {layer[down], layer.find(down_scales), layer.find(down_bias)}, rows);
  add_combine(plan, rows, layer[out], parts.sorting(), true, layer.find(kept));
}

void backward(PlanBuilder& plan, const Layer& layer, LayerParts& parts) {
  // In turn the output's gradient, x, and x's gradient.
  const PlacedMatrix rows = parts.take_rows(layer.columns());
  add_scatter(plan, layer[out], rows, parts.sorting());
  if (const auto wanted = layer.find(down_bias_gradient)) parts.bias_gradient(rows, true, *wanted);
  const GateOperands derivative = parts.differentiate(rows);
  if (const auto wanted = layer.find(routing_gradient)) {
    add_routing_gradient(plan, {layer[ids], derivative.dots, layer[out], layer.find(down_bias), *wanted},
                         parts.sorting());
  }
  if (const auto wanted = layer.find(down_gradient)) parts.weight_gradient(derivative.hidden, rows, *wanted);
  if (const auto wanted = layer.find(gate_up_bias_gradient)) parts.bias_gradient(derivative.gradient, false, *wanted);
  if (const auto wanted = layer.find(gate_up_gradient)) {
    add_scatter(plan, layer[x], rows, parts.sorting());
    parts.weight_gradient(rows, derivative.gradient, *wanted);
  }
  if (const auto wanted = layer.find(x_gradient)) {
    parts.multiply(derivative.gradient, Weights{layer[gate_up], layer.find(gate_up_scales)}.transposed(), rows);
    add_combine(plan, rows, *wanted, parts.sorting(), false);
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
  LayerParts parts(plan, layer);
  (layer.is_backward ? backward : forward)(plan, layer, parts);
  if (const std::string& pattern = plan.preferences().kernel; !pattern.empty() && !parts.has_forced_kernel()) {
    refuse<Error::Kind::no_kernel>("kernel is '{}', but no product of the layer has such a kernel", pattern);
  }
}

}  // namespace raddle::detail
