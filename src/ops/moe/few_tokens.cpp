#include "src/ops/moe/few_tokens.hpp"

#include <cmath>

#include "kernels/copy/host.hpp"
#include "kernels/moe_few_tokens/host.hpp"
#include "src/ops/gemm/planner/normalise.hpp"
#include "src/ops/moe/factors.hpp"

namespace raddle::detail {
namespace {

constexpr std::int64_t kMostPairs = 64;
/// So that the blocks of all pairs can be numbered in an int.
constexpr std::int64_t kLongestSide = 1 << 24;
/// What a pass takes beyond reading the weights: the launches, and on the sorted way its tables and passes too.
constexpr double kLatency = 6e-6;
constexpr double kSortedLatency = 14e-6;
/// Shares of the DRAM's peak.
constexpr double kEfficiency = 0.82;
constexpr double kSortedEfficiency = 0.88;

/// fp8 in any other storage is copied, since storage must not change its bits.
bool can_be_read(const Layer& layer, LayerSlot slot) {
  const Matrix weights = layer[slot].matrix;
  return !weights.empty() && std::max(weights.rows, weights.columns) <= kLongestSide &&
         (layer.in_fp8 ? weights.rows % 16 == 0 : rows_are_whole_words(weights.transposed()));
}

/// The sorted way reads an expert once, however many tokens choose it. This expects even routing.
bool is_faster(const Layer& layer, const Gpu& gpu) {
  const auto tokens = static_cast<double>(layer.tokens());
  const auto pairs = static_cast<double>(layer.pairs());
  const auto count = static_cast<double>(layer.count());
  const double chosen = count * (1 - std::pow(std::max(1 - pairs / tokens / count, 0.0), tokens));
  const double bytes = static_cast<double>(3 * layer.columns() * layer.width()) * (layer.in_fp8 ? 1 : 2);
  return kLatency + pairs * bytes / (kEfficiency * gpu.dram_bytes_per_second) <
         kSortedLatency + chosen * bytes / (kSortedEfficiency * gpu.dram_bytes_per_second);
}

/// As the kernels read them.
Factor readable(PlanBuilder& plan, const Layer& layer, LayerSlot slot, LayerSlot scales) {
  const PlacedMatrix weights = layer[slot];
  if (layer.in_fp8 && !layer.find(scales)) return quantized_weights(plan, weights);
  const PlacedMatrix lines = weights.transposed();
  if (rows_are_whole_words(lines.matrix)) return {weights, layer.find(scales)};
  const PlacedMatrix copy =
      plan.scratch(lines.matrix.dtype, lines.matrix.rows, lines.matrix.columns, lines.matrix.batch);
  const bool transposes = !lines.matrix.runs_along_rows();
  add_repack(plan, repack_config(lines.matrix.dtype, transposes, true, false), {transposes ? weights : lines, copy},
             "copies the weights, so that they run along K");
  return {copy.transposed(), layer.find(scales)};
}

}  // namespace

bool suits_few_tokens(const PlanBuilder& plan, const Layer& layer) {
  // Its sums run in another order than the grouped GEMMs', so a row's bits would depend on the number of tokens.
  if (plan.on_cpu() || plan.preferences().batch_invariant || !plan.preferences().kernel.empty()) return false;
  return !layer.is_backward && layer.pairs() > 0 && layer.pairs() <= kMostPairs && size_of(layer.type()) == 2 &&
         plan.gpu().arch == 90 && can_be_read(layer, LayerSlot::gate_up) && can_be_read(layer, LayerSlot::down) &&
         is_faster(layer, plan.gpu());
}

void lower_few_tokens(PlanBuilder& plan, const Layer& layer) {
  using enum LayerSlot;
  const PlacedMatrix hidden = plan.scratch(layer.type(), layer.pairs(), layer.width());
  {
    const PlanBuilder::Scope scope(plan);
    const Factor first = readable(plan, layer, gate_up, gate_up_scales);
    add_few_tokens(plan, {.input = layer[x],
                          .weights = first.values,
                          .scales = first.scales,
                          .bias = layer.find(gate_up_bias),
                          .ids = layer[ids],
                          .routing_weights = layer[routing_weights],
                          .output = hidden,
                          .gate = {GateConfig::Role::forward, layer.gate, layer.interleaved},
                          .kept = layer.find(kept),
                          .alpha = {alpha},
                          .limit = {limit}});
  }
  const Factor second = readable(plan, layer, down, down_scales);
  add_few_tokens(plan, {hidden, second.values, second.scales, layer.find(down_bias), layer[ids], layer[routing_weights],
                        layer[out]});
}

}  // namespace raddle::detail
