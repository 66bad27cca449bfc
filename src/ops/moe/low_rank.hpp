// The GEMMs of an experts layer whose matrices have low-rank terms: rows (W + A B) is rows W + (rows A) B.
#pragma once

#include "src/ops/moe/parts.hpp"

namespace raddle::detail {

/// A term's share of a GEMM's result, as the two factors that are left to multiply.
struct LowRankShare {
  PlacedMatrix rows;     // [pairs,r]
  PlacedMatrix weights;  // [E,r,N]
};

/// Without a term, each of these is just the part that it is named after. There are no terms in fp8.
class LowRankParts : public LayerParts {
 public:
  using LayerParts::LayerParts;

  /// Of `rows` times the term that starts at `a`, or times its transpose. It takes scratch.
  std::optional<LowRankShare> share_of(const Factor& rows, LayerSlot a, bool transposed);

  void multiply_with(const Factor& rows, const Weights& weights, const std::optional<LowRankShare>& share,
                     const PlacedMatrix& result);
  /// A GEMM with a C cannot apply the gate, so with a term these two take a pass for it.
  Factor activate_with_term();
  void differentiate_with(const Factor& rows, const std::optional<LowRankShare>& share, const Derivative& derivative);

  /// Whether either factor of the term that starts at `a` needs a gradient.
  [[nodiscard]] bool trains(LayerSlot a) const;
  /// From the GEMM's input and its result's gradient, and that gradient's share. The forward pass's share is made
  /// again.
  void term_gradients(LayerSlot a, const Forms& input, const Factor& gradient,
                      const std::optional<LowRankShare>& share);

 private:
  /// `rows` are not gathered, and the bias is not added.
  void accumulate(const PlacedMatrix& rows, Weights weights, const PlacedMatrix& result);
};

}  // namespace raddle::detail
