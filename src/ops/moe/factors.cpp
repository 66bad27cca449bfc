#include "src/ops/moe/factors.hpp"

#include "kernels/moe_rows/host.hpp"
#include "src/core/refuse.hpp"
#include "src/ops/gemm/planner/normalise.hpp"
#include "src/ops/quantize/lower.hpp"

namespace raddle::detail {
namespace {

std::optional<DType> factors_for(const Layer& layer) {
  const bool sums_rows = layer.find(LayerSlot::gate_up_bias_gradient) || layer.find(LayerSlot::down_bias_gradient);
  return sums_rows ? std::optional(layer.type()) : std::nullopt;
}

/// [rows, k], where `block_rows` rows share a scale.
Factor take_quantized(PlanBuilder& plan, std::int64_t rows, std::int64_t k, int block_rows, std::int64_t batch = 1) {
  const PlacedMatrix values = plan.scratch(DType::e4m3, rows, k, batch);
  const PlacedMatrix scales =
      plan.scratch(DType::f32, ceil_div<std::int64_t>(k, kScaleBlock), ceil_div<std::int64_t>(rows, block_rows), batch);
  return {values, scales.transposed()};
}

}  // namespace

Factor quantized_weights(PlanBuilder& plan, const PlacedMatrix& weights) {
  const Factor made =
      take_quantized(plan, weights.matrix.columns, weights.matrix.rows, kScaleBlock, weights.matrix.batch);
  const Factor result{made.values.transposed(), made.scales.value().transposed()};
  lower_quantize(plan, {.source = weights, .first = {Span::block, Span::block, result.values, result.scales.value()}});
  return result;
}

LayerFactors::LayerFactors(PlanBuilder& plan, const Layer& layer)
    : plan_(plan),
      layer_(layer),
      sorting_(add_sort(plan, layer[LayerSlot::ids], layer[LayerSlot::routing_weights], layer.count(),
                        factors_for(layer))) {}

Grouping LayerFactors::groups(Grouped form) const {
  return {.form = form,
          .counting = Counting::ends,
          .count = static_cast<int>(layer_.count()),
          .numbers = sorting_.ends.matrix.transposed(),
          .skips_rest = form == Grouped::m_grouped};
}

bool LayerFactors::quantizes_at_once() const { return layer_.in_fp8 && !plan_.on_cpu() && plan_.gpu().arch == 90; }

Factor LayerFactors::take_quantized_rows(std::int64_t columns) {
  return take_quantized(plan_, layer_.pairs(), columns, 1);
}

Forms LayerFactors::quantized(const PlacedMatrix& source, WantedForms wanted, bool gathers) {
  Forms result{.plain = gathers ? PlacedMatrix{} : source};
  std::vector<QuantizedOutput> outputs;
  if (wanted.rows) {
    result.rows = take_quantized_rows(source.matrix.columns);
    outputs.push_back({Span::one, Span::block, result.rows.values, result.rows.scales.value()});
  }
  if (wanted.columns) {
    const std::int64_t k = padded_extent(layer_.pairs(), layer_.count());
    if (k > kMaxExtent)
      refuse("the choices take up to {} rows once they are padded, but the limit is {}", k, kMaxExtent);
    const Factor made = take_quantized(plan_, source.matrix.columns, k, 1);
    result.columns = {made.values.transposed(), made.scales.value().transposed()};
    outputs.push_back({Span::block, Span::one, result.columns.values, result.columns.scales.value()});
  }
  if (outputs.empty()) return result;
  lower_quantize(plan_, {.source = source,
                         .first = outputs.front(),
                         .second = outputs.size() > 1 ? std::optional(outputs.back()) : std::nullopt,
                         .groups = wanted.columns ? std::optional(groups(Grouped::k_grouped)) : std::nullopt,
                         .numbers = sorting_.ends.place,
                         .source_of_row = gathers ? std::optional(sorting_.token_of_row) : std::nullopt});
  return result;
}

Forms LayerFactors::forms(const PlacedMatrix& rows, WantedForms wanted) {
  return layer_.in_fp8 ? quantized(rows, wanted, false) : Forms{rows, {rows}, {rows}};
}

Forms LayerFactors::sorted(const PlacedMatrix& tokens, WantedForms wanted) {
  const Matrix& source = tokens.matrix;
  if (quantizes_at_once() && !wanted.plain && !wanted.columns) {
    const Factor rows = take_quantized_rows(source.columns);
    add_scatter(plan_, tokens, rows.values, sorting_, rows.scales);
    return {.rows = rows};
  }
  if (quantizes_at_once() && !wanted.plain && rows_are_aligned(source) && source.columns % 8 == 0) {
    return quantized(tokens, wanted, true);
  }
  const PlacedMatrix rows = take_rows(source.columns);
  add_scatter(plan_, tokens, rows, sorting_);
  return forms(rows, wanted);
}

}  // namespace raddle::detail
