// Brings the factors of a dense layer's GEMMs into the type that its recipe multiplies in.
#pragma once

#include "src/ops/layer/gemms.hpp"

namespace raddle::detail {

/// [rows, k]. In fp8, `across` rows share a scale.
struct DenseFactor : Factor {
  Span across = Span::one;
};

/// A matrix and its transpose, each as a factor.
struct BothWays {
  DenseFactor rows;
  DenseFactor columns;
  std::vector<QuantizedOutput> outputs{};  // of the quantiser that makes them

  /// The left or the right half of a matrix under block scales, which must not span the two.
  [[nodiscard]] BothWays half(int which) const;
};

/// Without a recipe, a factor is its source. With one, it is a quantised copy in scratch.
class DenseFactors {
 public:
  DenseFactors(PlanBuilder& plan, std::optional<Recipe> recipe) : plan_(plan), recipe_(recipe) {}

  DenseFactor activations(const PlacedMatrix& source);
  /// Scratch for the wanted forms of a gradient, or under block scales of any tokens.
  BothWays take_both(const Matrix& shape, bool wants_rows, bool wants_columns);
  /// Those, filled in one pass.
  BothWays gradient(const PlacedMatrix& source, bool wants_rows, bool wants_columns);
  DenseFactor weights(const PlacedMatrix& source);
  /// Under a recipe, `first` above `second`. Block scales must not span the two.
  DenseFactor stacked_weights(const PlacedMatrix& first, const PlacedMatrix& second);

  /// left right'.
  [[nodiscard]] LayerGemm gemm(const DenseFactor& left, const DenseFactor& right, const PlacedMatrix& result) const;

 private:
  /// Scratch. Under the block recipe, `across` rows share a scale.
  QuantizedOutput take(std::int64_t rows, std::int64_t k, Span across, DType type = DType::e4m3);
  DenseFactor quantized(const PlacedMatrix& source, Span across);

  PlanBuilder& plan_;
  std::optional<Recipe> recipe_;
};

}  // namespace raddle::detail
