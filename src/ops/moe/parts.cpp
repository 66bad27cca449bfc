#include "src/ops/moe/parts.hpp"

#include "kernels/moe_derivative/host.hpp"
#include "src/ops/layer/packed.hpp"

namespace raddle::detail {
namespace {

using Role = GateConfig::Role;

}  // namespace

Weights LayerParts::weights(LayerSlot slot) const {
  using enum LayerSlot;
  return {layer_[slot], layer_.find(slot == down ? down_scales : gate_up_scales),
          layer_.find(slot == down ? down_bias : gate_up_bias), layer_.packed(slot)};
}

Weights LayerParts::transposed_weights(LayerSlot slot) {
  const Weights given = weights(slot);
  return given.packed ? Weights{expanded(plan_, *given.packed, layer_.type(), sorting_.ends)} : given.transposed();
}

bool LayerParts::can_pair_halves() const {
  return !layer_.packed(LayerSlot::gate_up) || layer_.interleaved || layer_.width() % kPanelRows == 0;
}

LayerGemm LayerParts::gemm(Grouped form, const Factor& left, const PlacedMatrix& b, const PlacedMatrix& d) const {
  Matrix a = left.values.matrix;
  if (left.gathered) {
    if (a.rows == 1) a.row_stride = a.columns;  // any would do
    a.rows = layer_.pairs();
    a = a.canonical();
  }
  LayerGemm result({left.values.place, form == Grouped::k_grouped ? a.transposed() : a}, b, d, layer_.count());
  result.problem.groups = groups(form);
  result.problem.gathers = left.gathered;
  if (left.gathered) result.fusion = {.tokens = left.values, .token_of_row = sorting_.token_of_row};
  result.places[Buffer::numbers] = sorting_.ends.place;
  return result;
}

void LayerParts::add(LayerGemm gemm) {
  const PlanBuilder::Scope scope(plan_);
  const Assembly assembly = planner_.assemble(gemm.problem);
  if (assembly.gemm && gemm.problem.grouped() == Grouped::m_grouped)
    gemm.fusion.tiles = table_of(tile_table(assembly), "tiles");
  lower_gemm(plan_, assembly, gemm.places, gemm.fusion);
}

LayerGemm LayerParts::product(const Factor& rows, const Weights& weights, const PlacedMatrix& result) {
  const Factor right = layer_.in_fp8 && !weights.scales ? quantized_weights(plan_, weights.values)
                                                        : Factor{weights.values, weights.scales};
  LayerGemm made = gemm(Grouped::m_grouped, rows, right.values, result);
  if (weights.bias) made.set_bias(*weights.bias);
  if (layer_.in_fp8) made.set_scales(Scaling::block, rows.scales.value(), right.scales.value(), kScaleBlock);
  if (weights.second) made.add_product(*weights.second);
  if (weights.packed) multiply_by_packed(plan_, made, *weights.packed, sorting_.ends);
  return made;
}

void LayerParts::multiply(const Factor& rows, const Weights& weights, const PlacedMatrix& result) {
  const PlanBuilder::Scope scope(plan_);
  add(product(rows, weights, result));
}

void LayerParts::weight_gradient(const Factor& left, const Factor& right, const PlacedMatrix& result) {
  // Only A can be gathered.
  LayerGemm made = right.gathered ? gemm(Grouped::k_grouped, right, left.values, result.transposed())
                                  : gemm(Grouped::k_grouped, left, right.values, result);
  if (layer_.in_fp8) {
    made.problem.groups.value().padded = true;
    made.set_scales(Scaling::block, left.scales.value().transposed(), right.scales.value(), 1);
  }
  add(made);
}

void LayerParts::bias_gradient(const PlacedMatrix& rows, bool weighted, const PlacedMatrix& result) {
  add(gemm(Grouped::k_grouped, {sorting_.factors.columns(weighted ? 0 : 1, 1)}, rows, as_batch_of_rows(result)));
}

GateOperands LayerParts::gate(Role role) const {
  return {.config = {role, layer_.gate, layer_.interleaved},
          .kept = layer_.projections(),
          .width = layer_.width(),
          .weights = sorting_.weights,
          .used_rows = sorting_.used_rows(),
          .alpha = {LayerSlot::alpha},
          .limit = {LayerSlot::limit}};
}

bool LayerParts::runs_tokens_along_m(const Problem& problem) {
  const std::optional<GemmLaunch> launch = planner_.assemble(problem).gemm;
  return launch && launch->kernel.tokens_along_m();
}

Forms LayerParts::take_hidden() { return take_forms(layer_.width(), {.plain = !quantizes_at_once(), .rows = true}); }

GateOperands LayerParts::forward_gate(const Forms& hidden) const {
  GateOperands operands = gate(Role::forward);
  operands.hidden = quantizes_at_once() ? hidden.rows.values : hidden.plain;
  if (quantizes_at_once()) operands.hidden_scales = hidden.rows.scales;
  return operands;
}

Factor LayerParts::activate(const Factor& rows, const Weights& weights, const Forms& hidden) {
  const PlanBuilder::Scope scope(plan_);
  LayerGemm first = product(rows, weights, unstored(layer_.type(), layer_.pairs(), 2 * layer_.width()));
  if ((fuses() && can_pair_halves()) || (gate_quantizes() && runs_tokens_along_m(first.problem))) {
    first.set_gate(forward_gate(hidden));
    add(first);
    return hidden.rows;
  }
  return activate_apart(hidden, [&](const PlacedMatrix& result) {
    first.set_result(result);
    add(first);
  });
}

Factor LayerParts::activate_apart(const Forms& hidden, const Multiply& multiply_into) {
  GateOperands operands = forward_gate(hidden);
  const std::optional<PlacedMatrix> kept = std::exchange(operands.kept, std::nullopt);
  const PlacedMatrix result = kept ? *kept : take_rows(2 * layer_.width());
  multiply_into(result);
  add_gate(plan_, result, operands);
  if (!quantizes_at_once()) quantize(hidden);
  return hidden.rows;
}

Forms LayerParts::take_derived(std::int64_t columns, WantedForms wanted) {
  wanted.plain = wanted.plain || !gate_quantizes();
  return take_forms(columns, wanted);
}

Derivative LayerParts::take_derivative(const Forms& gradient, bool wants_hidden) {
  const std::int64_t blocks = ceil_div<std::int64_t>(layer_.width(), kFeatureBlock);
  return {gradient,
          take_derived(layer_.width(), {.columns = wants_hidden}),
          {plan_.scratch(4 * layer_.pairs() * blocks), {DType::f32, layer_.pairs(), blocks, 1, blocks, 1}}};
}

GateOperands LayerParts::gradient_gate(const Derivative& derivative) const {
  GateOperands operands = gate(Role::gradient);
  operands.hidden = derivative.hidden.plain;
  operands.gradient = derivative.gradient.plain;
  operands.dots = derivative.dots;
  return operands;
}

void LayerParts::differentiate(const Factor& rows, const Weights& down, const Derivative& derivative) {
  const PlanBuilder::Scope scope(plan_);
  if (!fuses())
    return differentiate_apart(derivative, [&](const PlacedMatrix& result) { multiply(rows, down, result); });
  LayerGemm fused = product(rows, down, unstored(layer_.type(), layer_.pairs(), layer_.width()));
  fused.set_gate(gradient_gate(derivative));
  add(fused);
}

void LayerParts::differentiate_apart(const Derivative& derivative, const Multiply& multiply_into) {
  const GateOperands operands = gradient_gate(derivative);
  const PlacedMatrix result = take_rows(layer_.width());
  multiply_into(result);
  if (gate_quantizes()) {
    return add_quantized_derivative(plan_, result, operands,
                                    {derivative.gradient.quantized(), derivative.hidden.quantized()},
                                    table_of(block_table(groups(Grouped::m_grouped), layer_.pairs()), "blocks"));
  }
  add_gate(plan_, result, operands);
  quantize(derivative.gradient);
  quantize(derivative.hidden);
}

}  // namespace raddle::detail
