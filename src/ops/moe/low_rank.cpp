#include "src/ops/moe/low_rank.hpp"

namespace raddle::detail {
namespace {

using enum LayerSlot;

struct TermSlots {
  LayerSlot b;
  LayerSlot a_gradient;
  LayerSlot b_gradient;
};

TermSlots slots_of(LayerSlot a) {
  return a == gate_up_a ? TermSlots{gate_up_b, gate_up_a_gradient, gate_up_b_gradient}
                        : TermSlots{down_b, down_a_gradient, down_b_gradient};
}

}  // namespace

std::optional<LowRankShare> LowRankParts::share_of(const Factor& rows, LayerSlot a, bool transposed) {
  if (!layer_.find(a)) return std::nullopt;
  const PlacedMatrix first = transposed ? layer_[slots_of(a).b].transposed() : layer_[a];
  const PlacedMatrix second = transposed ? layer_[a].transposed() : layer_[slots_of(a).b];
  const PlacedMatrix narrow = take_rows(first.matrix.columns);
  multiply(rows, {first}, narrow);
  return LowRankShare{narrow, second};
}

void LowRankParts::accumulate(const PlacedMatrix& rows, Weights weights, const PlacedMatrix& result) {
  const PlanBuilder::Scope scope(plan_);
  weights.bias.reset();
  LayerGemm made = product({rows}, weights, result);
  made.add_to_result({one});
  add(made);
}

void LowRankParts::multiply_with(const Factor& rows, const Weights& weights, const std::optional<LowRankShare>& share,
                                 const PlacedMatrix& result) {
  if (!share) return multiply(rows, weights, result);
  if (rows.gathered) {
    multiply(rows, weights, result);
    return accumulate(share->rows, {share->weights}, result);
  }
  // In this order, the long GEMM hides the reading of C, and only the small part is rounded twice.
  multiply({share->rows}, {.values = share->weights, .bias = weights.bias}, result);
  accumulate(rows.values, weights, result);
}

Factor LowRankParts::activate_with_term() {
  if (!layer_.find(gate_up_a)) return activate();
  const PlacedMatrix hidden = take_rows(layer_.width());
  const PlanBuilder::Scope scope(plan_);
  const PlacedMatrix both = layer_.find(kept) ? layer_[kept] : take_rows(2 * layer_.width());
  const Factor rows = sorted(layer_[x], {.rows = true}).rows;
  multiply_with(rows, weights(gate_up), share_of(rows, gate_up_a, false), both);
  GateOperands operands = gate(GateConfig::Role::forward);
  operands.kept.reset();
  operands.hidden = hidden;
  add_gate(plan_, both, operands);
  return {hidden};
}

void LowRankParts::differentiate_with(const Factor& rows, const std::optional<LowRankShare>& share,
                                      const Derivative& derivative) {
  if (!share) return differentiate(rows, derivative);
  const PlanBuilder::Scope scope(plan_);
  const PlacedMatrix unweighted = take_rows(layer_.width());
  multiply_with(rows, transposed_weights(down), share, unweighted);
  GateOperands operands = gate(GateConfig::Role::gradient);
  operands.hidden = derivative.hidden.plain;
  operands.gradient = derivative.gradient.plain;
  operands.dots = derivative.dots;
  add_gate(plan_, unweighted, operands);
}

bool LowRankParts::trains(LayerSlot a) const {
  return layer_.find(slots_of(a).a_gradient) || layer_.find(slots_of(a).b_gradient);
}

void LowRankParts::term_gradients(LayerSlot a, const Forms& input, const Factor& gradient,
                                  const std::optional<LowRankShare>& share) {
  const PlanBuilder::Scope scope(plan_);
  if (const auto target = layer_.find(slots_of(a).a_gradient))
    weight_gradient(input.columns, {share.value().rows}, *target);
  if (const auto target = layer_.find(slots_of(a).b_gradient))
    weight_gradient({share_of(input.rows, a, false).value().rows}, gradient, *target);
}

}  // namespace raddle::detail
