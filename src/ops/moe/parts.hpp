// The GEMMs that both passes of an experts layer are made of. Rows are the pairs of token and choice, sorted by expert.
// Those of no expert come last, and no GEMM touches them.
#pragma once

#include "kernels/moe_sort/host.hpp"
#include "src/ops/gemm/lower.hpp"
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

class LayerParts {
 public:
  /// Sorts.
  LayerParts(PlanBuilder& plan, const Layer& layer);

  [[nodiscard]] const Sorting& sorting() const { return sorting_; }
  /// A forced kernel holds for the GEMMs that have such a kernel. This is whether any had.
  [[nodiscard]] bool has_forced_kernel() const { return has_forced_kernel_; }

  /// Scratch with a row for each pair.
  PlacedMatrix take_rows(std::int64_t columns) { return plan_.scratch(layer_.type(), layer_.pairs(), columns); }

  void multiply(const PlacedMatrix& rows, const Weights& weights, const PlacedMatrix& result);
  /// Each expert's left' right.
  void weight_gradient(const PlacedMatrix& left, const PlacedMatrix& right, const PlacedMatrix& result);
  /// Each expert's sum of rows.
  void bias_gradient(const PlacedMatrix& rows, bool weighted, const PlacedMatrix& result);

  /// From x, through the first GEMM, to the activation.
  void activate(const PlacedMatrix& hidden);
  /// From the output's gradient, gathered, back through the second GEMM and the activation.
  GateOperands differentiate(const PlacedMatrix& rows);

 private:
  struct Quantized {
    PlacedMatrix data;
    PlacedMatrix scales;
  };

  /// A grouped GEMM, with a group for each expert.
  struct LayerGemm {
    Problem problem;
    GemmPlaces places;

    void set_scales(const PlacedMatrix& a, const PlacedMatrix& b, int b_block);
  };

  [[nodiscard]] Grouping groups(Grouped form) const;
  [[nodiscard]] LayerGemm gemm(Grouped form, const PlacedMatrix& a, const PlacedMatrix& b, const PlacedMatrix& d,
                               const std::optional<PlacedMatrix>& bias = {}) const;
  void add(LayerGemm gemm, const Fusion* fusion = nullptr);

  /// Whether a GEMM's epilogue can apply the gate.
  [[nodiscard]] bool fuses() const;
  [[nodiscard]] GateOperands gate(GateConfig::Role role, const PlacedMatrix& hidden) const;
  /// K runs along the rows of `x`, and `rows` of them share a scale. With `divided`, the groups divide K.
  Quantized quantized(const PlacedMatrix& x, int rows, bool divided);

  PlanBuilder& plan_;
  const Layer& layer_;
  Sorting sorting_;
  bool has_forced_kernel_ = false;
};

}  // namespace raddle::detail
