// The GEMMs of an experts layer whose matrices have low-rank terms: rows (W + A B) is rows W + (rows A) B.
#pragma once

#include "src/ops/moe/parts.hpp"

namespace raddle::detail {

/// A term's share of a GEMM's result, as the two factors that are left to multiply: [pairs,r] and [E,r,N].
using LowRankShare = SecondFactors;

/// Without a term, each of these is just the part that it is named after. There are no terms in fp8.
class LowRankParts : public LayerParts {
 public:
  using LayerParts::LayerParts;

  /// Of `rows` times the term that starts at `a`, or times its transpose. It takes scratch.
  std::optional<LowRankShare> share_of(const Factor& rows, LayerSlot a, bool transposed);

  void multiply_with(const Factor& rows, const Weights& weights, const std::optional<LowRankShare>& share,
                     const PlacedMatrix& result);
  Factor activate_with_term();
  void differentiate_with(const Factor& rows, const std::optional<LowRankShare>& share, const Derivative& derivative);

  /// Whether either factor of the term that starts at `a` needs a gradient.
  [[nodiscard]] bool trains(LayerSlot a) const;
  /// From the GEMM's input and its result's gradient, and that gradient's share.
  void term_gradients(LayerSlot a, const Forms& input, const Factor& gradient,
                      const std::optional<LowRankShare>& share);

 private:
  /// `weights` for a GEMM that also adds the share, if there is one. Nothing where that needs a GEMM of its own.
  [[nodiscard]] std::optional<Weights> joined(Weights weights, const std::optional<LowRankShare>& share) const;
  /// x times gate_up_a, if the forward pass keeps it.
  [[nodiscard]] std::optional<PlacedMatrix> kept_share(LayerSlot a) const;
  /// `rows` are not gathered, and the bias is not added.
  void accumulate(const PlacedMatrix& rows, Weights weights, const PlacedMatrix& result);
};

}  // namespace raddle::detail
