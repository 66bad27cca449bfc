#include "src/ops/moe/layer.hpp"

#include <fmt/format.h>

#include "kernels/moe_routing/host.hpp"
#include "kernels/moe_rows/host.hpp"
#include "src/core/names.hpp"
#include "src/ops/moe/few_tokens.hpp"
#include "src/ops/moe/low_rank.hpp"

namespace raddle::detail {
namespace {

using enum LayerSlot;

void forward(PlanBuilder& plan, const Layer& layer, LowRankParts& parts) {
  const Factor hidden = parts.activate_with_term();
  const PlacedMatrix rows = parts.take_rows(layer.columns());
  parts.multiply_with(hidden, parts.weights(down), parts.share_of(hidden, down_a, false), rows);
  add_combine(plan, rows, layer[out], parts.sorting(), true, layer.find(kept));
}

/// From the output's gradient, through the down projection and the gate.
void backward_down(PlanBuilder& plan, const Layer& layer, LowRankParts& parts, const Forms& gradient) {
  const PlanBuilder::Scope scope(plan);
  const auto wanted = layer.find(down_gradient);
  const auto bias = layer.find(down_bias_gradient);
  const Derivative derivative = parts.take_derivative(gradient, wanted.has_value());
  const Forms rows = parts.sorted(layer[out], {.plain = bias.has_value(), .rows = true, .columns = wanted.has_value()});
  if (bias) parts.bias_gradient(rows.plain, true, *bias);
  const auto share = parts.share_of(rows.rows, down_a, true);
  parts.differentiate_with(rows.rows, share, derivative);
  if (const auto target = layer.find(routing_gradient)) {
    add_routing_gradient(plan, {layer[ids], derivative.dots, layer[out], layer.find(down_bias), *target},
                         parts.sorting());
  }
  if (wanted) parts.weight_gradient(derivative.hidden.columns, rows.columns, *wanted);
  parts.term_gradients(down_a, derivative.hidden, rows.columns, share);
}

/// Each pair's share of x's gradient is the pass's largest matrix. So it comes in strips of columns that fit `room`.
void backward_to_x(PlanBuilder& plan, const Layer& layer, LowRankParts& parts, const Factor& gradient,
                   const std::optional<LowRankShare>& share, std::int64_t room) {
  constexpr std::int64_t kWidestTile = 256;
  constexpr std::int64_t kMostStrips = 4;
  const std::int64_t tiles = ceil_div(layer.columns(), kWidestTile);
  const std::int64_t fitting = room / std::max<std::int64_t>(layer.pairs() * kWidestTile * size_of(layer.type()), 1);
  const std::int64_t strips =
      room == 0 ? 1 : std::clamp<std::int64_t>(ceil_div(tiles, std::max<std::int64_t>(fitting, 1)), 1, kMostStrips);
  const std::int64_t width = ceil_div(tiles, strips) * kWidestTile;
  const PlanBuilder::Scope whole(plan);
  const Weights weights = parts.transposed_weights(gate_up);
  for (std::int64_t first = 0; first < layer.columns(); first += width) {
    const PlanBuilder::Scope scope(plan);
    const PlacedMatrix strip = layer[x_gradient].columns(first, width);
    const PlacedMatrix rows = parts.take_rows(strip.matrix.columns);
    std::optional<LowRankShare> part = share;
    if (part) part->b = part->b.columns(first, width);
    parts.multiply_with(gradient, weights.columns(first, width), part, rows);
    add_combine(plan, rows, strip, parts.sorting(), false);
  }
}

void backward(PlanBuilder& plan, const Layer& layer, LowRankParts& parts) {
  const auto of_weights = layer.find(gate_up_gradient);
  const auto of_bias = layer.find(gate_up_bias_gradient);
  const bool wants_x = layer.find(x_gradient).has_value();
  const Forms gradient = parts.take_derived(
      2 * layer.width(), {.plain = of_bias.has_value(), .rows = wants_x, .columns = of_weights.has_value()});
  {
    // The largest result is written last, and until then it serves as scratch.
    const PlanBuilder::Scope scope(plan);
    const std::int64_t room = of_weights ? plan.lend(*of_weights) : 0;
    backward_down(plan, layer, parts, gradient);
    const bool wants_share = wants_x || layer.find(gate_up_a_gradient);
    const auto share = wants_share ? parts.share_of(gradient.rows, gate_up_a, true) : std::nullopt;
    if (wants_x) backward_to_x(plan, layer, parts, gradient.rows, share, room);
    if (parts.trains(gate_up_a))
      parts.term_gradients(gate_up_a, parts.sorted(layer[x], {.columns = true}), gradient.columns, share);
  }
  if (of_bias) parts.bias_gradient(gradient.plain, false, *of_bias);
  if (of_weights)
    parts.weight_gradient(parts.sorted(layer[x], {.columns = true}).columns, gradient.columns, *of_weights);
}

Layer with_tokens(Layer layer, std::int64_t tokens) {
  layer.set_rows({x, ids, routing_weights, out, x_gradient, routing_gradient}, tokens);
  layer.set_rows({kept}, layer.pairs());
  return layer;
}

}  // namespace

Hash hash_of(const Layer& layer) {
  return Hash().add(layer[x].matrix).add(layer[down].matrix).add(layer.pairs(), layer.is_backward);
}

void lower(PlanBuilder& plan, const Layer& layer) {
  list_operands(plan, layer, layer.is_backward ? x_gradient : kept);
  plan.list({one, name_of(one, false), packed_row(DType::f32, 1), Operand::Role::scalar});
  plan.vary_tokens(layer, with_tokens);
  plan.describe(fmt::format("the {} pass of {} of {}x{} for {} and {}, in {}",
                            layer.is_backward ? "backward" : "forward", counted(layer.count(), "expert"),
                            layer.columns(), layer.width(), counted(layer.tokens(), "token"),
                            counted(layer.pairs(), "choice"), layer.in_fp8 ? "fp8" : name_of(layer.type())));
  const bool has_terms = layer.find(gate_up_a) || layer.find(down_a);
  if (!has_terms && layer.packed_count == 0 && suits_few_tokens(plan, layer)) return lower_few_tokens(plan, layer);
  LowRankParts parts(plan, layer);
  {
    const PlanBuilder::Scope scope(plan);
    (layer.is_backward ? backward : forward)(plan, layer, parts);
  }
  parts.add_sorting();
  parts.check_forced_kernel();
}

}  // namespace raddle::detail
