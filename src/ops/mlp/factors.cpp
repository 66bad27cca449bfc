#include "src/ops/mlp/factors.hpp"

#include "src/ops/quantize/lower.hpp"

namespace raddle::detail {
namespace {

DenseFactor factor_of(const QuantizedOutput& output) { return {{output.data, output.scales}, output.rows}; }

PlacedMatrix half_of_columns(const PlacedMatrix& whole, int half) {
  const std::int64_t columns = whole.matrix.columns / 2;
  return whole.columns(half * columns, columns);
}

PlacedMatrix half_of_rows(const PlacedMatrix& whole, int half) {
  return half_of_columns(whole.transposed(), half).transposed();
}

}  // namespace

BothWays BothWays::half(int which) const {
  BothWays result;
  if (rows.scales) result.rows = {{half_of_columns(rows.values, which), half_of_columns(*rows.scales, which)}};
  if (columns.scales) result.columns = {{half_of_rows(columns.values, which), half_of_rows(*columns.scales, which)}};
  return result;
}

QuantizedOutput DenseFactors::take(std::int64_t rows, std::int64_t k, Span across, DType type) {
  if (recipe_ == Recipe::block) return take_quantized(plan_, rows, k, across, Span::block, type);
  return take_quantized(plan_, rows, k, recipe_ == Recipe::tensor ? Span::all : Span::one, Span::all, type);
}

DenseFactor DenseFactors::quantized(const PlacedMatrix& source, Span across) {
  if (!recipe_) return {{source}};
  const QuantizedOutput output = take(source.matrix.rows, source.matrix.columns, across);
  lower_quantize(plan_, {.source = source, .first = output});
  return factor_of(output);
}

DenseFactor DenseFactors::activations(const PlacedMatrix& source) { return quantized(source, Span::one); }

DenseFactor DenseFactors::weights(const PlacedMatrix& source) { return quantized(source, Span::block); }

BothWays DenseFactors::take_both(const Matrix& shape, bool wants_rows, bool wants_columns) {
  BothWays result;
  const DType type = recipe_ == Recipe::tensor ? DType::e5m2 : DType::e4m3;  // one scale needs the wider range
  std::vector<QuantizedOutput>& outputs = result.outputs;
  if (wants_rows) {
    outputs.push_back(take(shape.rows, shape.columns, Span::one, type));
    result.rows = factor_of(outputs.back());
  }
  if (wants_columns) {
    const QuantizedOutput columns = take(shape.columns, shape.rows, Span::one, type);
    result.columns = factor_of(columns);
    outputs.push_back(columns.transposed());
  }
  return result;
}

BothWays DenseFactors::gradient(const PlacedMatrix& source, bool wants_rows, bool wants_columns) {
  if (!recipe_ || !(wants_rows || wants_columns)) return {{{source}}, {{source.transposed()}}};
  BothWays result = take_both(source.matrix, wants_rows, wants_columns);
  const std::vector<QuantizedOutput>& outputs = result.outputs;
  lower_quantize(plan_, {.source = source,
                         .first = outputs.front(),
                         .second = outputs.size() > 1 ? std::optional(outputs.back()) : std::nullopt});
  return result;
}

DenseFactor DenseFactors::stacked_weights(const PlacedMatrix& first, const PlacedMatrix& second) {
  const QuantizedOutput both = take(2 * first.matrix.rows, first.matrix.columns, Span::block);
  for (const int half : {0, 1}) {
    lower_quantize(
        plan_, {.source = half == 0 ? first : second,
                .first = {both.rows, both.columns, half_of_rows(both.data, half), half_of_rows(both.scales, half)}});
  }
  return factor_of(both);
}

LayerGemm DenseFactors::gemm(const DenseFactor& left, const DenseFactor& right, const PlacedMatrix& result) const {
  LayerGemm made(left.values, right.values.transposed(), result);
  if (!recipe_) return made;
  const Scaling scaling = recipe_ == Recipe::block ? Scaling::block
                          : recipe_ == Recipe::row ? Scaling::row
                                                   : Scaling::tensor;
  made.set_scales(scaling, left.scales.value(), right.scales.value().transposed(),
                  right.across == Span::block ? kScaleBlock : 1);
  return made;
}

}  // namespace raddle::detail
