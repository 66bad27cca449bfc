#include "src/ops/mlp/factors.hpp"

#include "src/ops/quantize/lower.hpp"

namespace raddle::detail {
namespace {

DenseFactor factor_of(const QuantizedOutput& output) { return {{output.data, output.scales}, output.rows}; }

PlacedMatrix half_of_rows(const PlacedMatrix& whole, int half) {
  const std::int64_t rows = whole.matrix.rows / 2;
  return whole.transposed().columns(half * rows, rows).transposed();
}

}  // namespace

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

BothWays DenseFactors::gradient(const PlacedMatrix& source, bool wants_rows, bool wants_columns) {
  BothWays result{{{source}}, {{source.transposed()}}};
  if (!recipe_ || !(wants_rows || wants_columns)) return result;
  const DType type = recipe_ == Recipe::tensor ? DType::e5m2 : DType::e4m3;  // one scale needs the wider range
  std::vector<QuantizedOutput> outputs;
  if (wants_rows) {
    outputs.push_back(take(source.matrix.rows, source.matrix.columns, Span::one, type));
    result.rows = factor_of(outputs.back());
  }
  if (wants_columns) {
    const QuantizedOutput columns = take(source.matrix.columns, source.matrix.rows, Span::one, type);
    result.columns = factor_of(columns);
    outputs.push_back(columns.transposed());
  }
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
