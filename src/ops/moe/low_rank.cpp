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
  const std::optional<PlacedMatrix> place = transposed ? std::nullopt : kept_share(a);
  const PlacedMatrix narrow = place ? *place : take_rows(first.matrix.columns);
  if (!(place && layer_.is_backward)) multiply(rows, {first}, narrow);
  return LowRankShare{narrow, second};
}

std::optional<PlacedMatrix> LowRankParts::kept_share(LayerSlot a) const {
  if (a != gate_up_a || !layer_.find(kept)) return std::nullopt;
  return layer_[kept].columns(2 * layer_.width(), layer_[a].matrix.columns);
}

std::optional<Weights> LowRankParts::joined(Weights weights, const std::optional<LowRankShare>& share) const {
  if (!share || share->b.matrix.empty()) return weights;
  const bool is_hopper = !plan_.on_cpu() && plan_.gpu().arch == 90;
  if (!is_hopper || size_of(layer_.type()) != 2 || weights.packed || weights.values.matrix.empty()) return std::nullopt;
  weights.second = share;
  return weights;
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
  if (const std::optional<Weights> both = joined(weights, share)) return multiply(rows, *both, result);
  if (rows.gathered) {
    multiply(rows, weights, result);
    return accumulate(share.value().a, {share.value().b}, result);
  }
  // In this order, the long GEMM hides the reading of C, and only the small part is rounded twice.
  multiply({share.value().a}, {.values = share.value().b, .bias = weights.bias}, result);
  accumulate(rows.values, weights, result);
}

Factor LowRankParts::activate_with_term() {
  const Forms hidden = take_hidden();
  const PlanBuilder::Scope scope(plan_);
  const Factor rows = sorted(layer_[x], {.rows = true}).rows;
  const std::optional<LowRankShare> share = share_of(rows, gate_up_a, false);
  if (const std::optional<Weights> both = joined(weights(gate_up), share)) return activate(rows, *both, hidden);
  // A GEMM with a C cannot apply the gate, or below its derivative.
  return activate_apart(hidden,
                        [&](const PlacedMatrix& result) { multiply_with(rows, weights(gate_up), share, result); });
}

void LowRankParts::differentiate_with(const Factor& rows, const std::optional<LowRankShare>& share,
                                      const Derivative& derivative) {
  const PlanBuilder::Scope scope(plan_);
  const Weights weights = transposed_weights(down);
  if (const std::optional<Weights> both = joined(weights, share)) return differentiate(rows, *both, derivative);
  differentiate_apart(derivative, [&](const PlacedMatrix& result) { multiply_with(rows, weights, share, result); });
}

bool LowRankParts::trains(LayerSlot a) const {
  return layer_.find(slots_of(a).a_gradient) || layer_.find(slots_of(a).b_gradient);
}

void LowRankParts::term_gradients(LayerSlot a, const Forms& input, const Factor& gradient,
                                  const std::optional<LowRankShare>& share) {
  const PlanBuilder::Scope scope(plan_);
  if (const auto target = layer_.find(slots_of(a).a_gradient))
    weight_gradient(input.columns, {share.value().a}, *target);
  if (const auto target = layer_.find(slots_of(a).b_gradient))
    weight_gradient({share_of(input.rows, a, false).value().a}, gradient, *target);
}

}  // namespace raddle::detail
