// The GEMMs that both passes of an experts layer are made of. Rows are the pairs of token and choice, sorted by expert.
// Those of no expert come last, and no GEMM touches them.
#pragma once

#include "src/ops/gemm/lower.hpp"
#include "src/ops/moe/factors.hpp"
#include "src/ops/moe/layer.hpp"

namespace raddle::detail {

/// A batch of weights, [E,K,N].
struct Weights {
  PlacedMatrix values;
  std::optional<PlacedMatrix> scales{};
  std::optional<PlacedMatrix> bias{};

  [[nodiscard]] Weights transposed() const {
    return {values.transposed(), scales ? std::optional(scales->transposed()) : std::nullopt};
  }
};

class LayerParts : public LayerFactors {
 public:
  using LayerFactors::LayerFactors;

  /// A forced kernel holds for the GEMMs that have such a kernel. This is whether any had.
  [[nodiscard]] bool has_forced_kernel() const { return has_forced_kernel_; }

  void multiply(const Factor& rows, const Weights& weights, const PlacedMatrix& result);
  /// Each expert's left' right.
  void weight_gradient(const Factor& left, const Factor& right, const PlacedMatrix& result);
  /// Each expert's sum of rows.
  void bias_gradient(const PlacedMatrix& rows, bool weighted, const PlacedMatrix& result);

  /// From x, through the first GEMM, to the activation.
  Factor activate();
  /// Scratch for the other results of the gate's derivative.
  GateOperands take_derivative(const PlacedMatrix& gradient);
  /// From the output's gradient, sorted, back through the second GEMM and the activation.
  void differentiate(const Factor& rows, const GateOperands& derivative);

 private:
  /// A grouped GEMM, with a group for each expert.
  struct LayerGemm {
    Problem problem;
    GemmPlaces places;

    void set_scales(const PlacedMatrix& a, const PlacedMatrix& b, int b_block);
  };

  [[nodiscard]] LayerGemm gemm(Grouped form, const PlacedMatrix& a, const PlacedMatrix& b, const PlacedMatrix& d,
                               const std::optional<PlacedMatrix>& bias = {}) const;
  void add(LayerGemm gemm, const Fusion* fusion = nullptr);

  void activate_into(const Factor& hidden);
  /// Whether a GEMM's epilogue can apply the gate.
  [[nodiscard]] bool fuses() const;
  [[nodiscard]] GateOperands gate(GateConfig::Role role, const PlacedMatrix& hidden) const;

  bool has_forced_kernel_ = false;
};

}  // namespace raddle::detail
