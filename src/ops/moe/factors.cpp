#include "src/ops/moe/factors.hpp"

#include "kernels/moe_rows/host.hpp"
#include "src/core/refuse.hpp"
#include "src/ops/gemm/planner/normalise.hpp"
#include "src/ops/quantize/lower.hpp"

namespace raddle::detail {
namespace {

/// Whether a GEMM gathers its rows sooner than a copy of them is made. It has smaller tiles than one that multicasts
/// them, and its gate does not overlap with the next tile. That counts once the experts have so many rows that DRAM is
/// not the limit. The copy costs twice as much beside the backward pass's narrower GEMM, and adds to its peak of
/// memory.
bool gathers_rows(const Layer& layer) {
  constexpr std::int64_t kManyRows = 384;
  return layer.width() <= (layer.pairs() < kManyRows * layer.count() ? 4096 : layer.is_backward ? 2048 : 0);
}

/// See GatherLoader.
bool can_be_gathered(const Matrix& x) { return rows_are_whole_words(x) && (x.rows - 1) * x.row_stride < 8LL << 32; }

std::optional<DType> factors_for(const Layer& layer) {
  const bool sums_rows = layer.find(LayerSlot::gate_up_bias_gradient) || layer.find(LayerSlot::down_bias_gradient);
  return sums_rows ? std::optional(layer.type()) : std::nullopt;
}

Factor factor_in(const QuantizedOutput& output) { return {output.data, output.scales}; }

}  // namespace

std::vector<QuantizedOutput> Forms::quantized() const {
  std::vector<QuantizedOutput> outputs;
  if (rows.scales) outputs.push_back({Span::one, Span::block, rows.values, *rows.scales});
  if (columns.scales) outputs.push_back({Span::block, Span::one, columns.values, *columns.scales});
  return outputs;
}

Factor quantized_weights(PlanBuilder& plan, const PlacedMatrix& weights) {
  const Matrix& shape = weights.matrix;
  const QuantizedOutput made =
      take_quantized(plan, shape.columns, shape.rows, Span::block, Span::block, DType::e4m3, shape.batch).transposed();
  lower_quantize(plan, {.source = weights, .first = made});
  return factor_in(made);
}

LayerFactors::LayerFactors(PlanBuilder& plan, const Layer& layer)
    : plan_(plan),
      layer_(layer),
      sorting_(take_sorting(plan, layer[LayerSlot::ids].matrix, layer.count(), factors_for(layer))) {
  for (Place& place : table_places_) place = plan.scratch(TileTable{groups(Grouped::m_grouped)}.bytes());
}

void LayerFactors::add_sorting() {
  plan_.prepend(
      [&] { add_sort(plan_, layer_[LayerSlot::ids], layer_[LayerSlot::routing_weights], sorting_, tables_); });
}

Grouping LayerFactors::groups(Grouped form) const {
  return {.form = form,
          .counting = Counting::ends,
          .count = static_cast<int>(layer_.count()),
          .numbers = sorting_.ends.matrix.transposed(),
          .skips_rest = form == Grouped::m_grouped};
}

PlacedTable LayerFactors::table_of(const TileTable& table, const char* items) {
  if (tables_.size() == table_places_.size()) return add_table(plan_, table, {sorting_.ends.place}, items);
  return tables_.emplace_back(PlacedTable{table, table_places_.at(tables_.size())});
}

bool LayerFactors::can_fuse() const {
  return can_fuse_gate(plan_, layer_[LayerSlot::x].matrix, layer_.width(), layer_.projections());
}

bool LayerFactors::fuses() const { return !layer_.in_fp8 && can_fuse(); }

bool LayerFactors::quantizes_at_once() const { return layer_.in_fp8 && !plan_.on_cpu() && plan_.gpu().arch == 90; }

bool LayerFactors::gate_quantizes() const {
  return layer_.in_fp8 && can_fuse() && layer_.width() % (layer_.interleaved ? 16 : kScaleBlock) == 0;
}

Forms LayerFactors::take_forms(std::int64_t columns, WantedForms wanted) {
  const PlacedMatrix plain = wanted.plain || !layer_.in_fp8 ? take_rows(columns) : PlacedMatrix{};
  if (!layer_.in_fp8) return {plain, {plain}, {plain}};
  Forms result{plain};
  if (wanted.rows) result.rows = factor_in(take_quantized(plan_, layer_.pairs(), columns, Span::one, Span::block));
  if (wanted.columns) {
    const std::int64_t k = padded_extent(layer_.pairs(), layer_.count());
    if (k > kMaxExtent)
      refuse("the choices take up to {} rows once they are padded, but the limit is {}", k, kMaxExtent);
    result.columns = factor_in(take_quantized(plan_, columns, k, Span::one, Span::block).transposed());
  }
  return result;
}

void LayerFactors::quantize(const Forms& forms, const std::optional<PlacedMatrix>& tokens) {
  const std::vector<QuantizedOutput> outputs = forms.quantized();
  if (outputs.empty()) return;
  lower_quantize(plan_, {.source = tokens.value_or(forms.plain),
                         .first = outputs.front(),
                         .second = outputs.size() > 1 ? std::optional(outputs.back()) : std::nullopt,
                         .groups = forms.columns.scales ? std::optional(groups(Grouped::k_grouped)) : std::nullopt,
                         .numbers = sorting_.ends.place,
                         .source_of_row = tokens ? std::optional(sorting_.token_of_row) : std::nullopt});
}

Forms LayerFactors::sorted(const PlacedMatrix& tokens, WantedForms wanted) {
  const Matrix& source = tokens.matrix;
  if (fuses() && !wanted.plain && can_be_gathered(source) && (!wanted.rows || gathers_rows(layer_))) {
    const Factor gathered{.values = tokens, .gathered = true};
    return {.rows = gathered, .columns = gathered};
  }
  wanted.plain = wanted.plain || !quantizes_at_once() ||
                 (wanted.columns && !(rows_are_aligned(source) && source.columns % 8 == 0));
  const Forms result = take_forms(source.columns, wanted);
  if (wanted.plain) {
    add_scatter(plan_, tokens, result.plain, sorting_);
    quantize(result);
  } else if (wanted.columns) {
    quantize(result, tokens);
  } else {
    add_scatter(plan_, tokens, result.rows.values, sorting_, result.rows.scales);
  }
  return result;
}

}  // namespace raddle::detail
