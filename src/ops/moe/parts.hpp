// The GEMMs that both passes of an experts layer are made of. Rows are the pairs of token and choice, sorted by expert.
// Those of no expert come last, and no GEMM touches them.
#pragma once

#include <functional>

#include "src/ops/moe/factors.hpp"
#include "src/ops/moe/layer.hpp"

namespace raddle::detail {

/// A batch of weights, [E,K,N].
struct Weights {
  PlacedMatrix values;
  std::optional<PlacedMatrix> scales{};
  std::optional<PlacedMatrix> bias{};
  std::optional<PlacedWeight> packed{};   // if set, `values` is only their shape
  std::optional<SecondFactors> second{};  // [pairs,r] and [E,r,N], whose product the same GEMM adds

  /// Of weights that are not packed, as is columns().
  [[nodiscard]] Weights transposed() const {
    return {values.transposed(), scales ? std::optional(scales->transposed()) : std::nullopt};
  }

  /// Without a bias. `first` and `count` are multiples of 128.
  [[nodiscard]] Weights columns(std::int64_t first, std::int64_t count) const {
    return {values.columns(first, count),
            scales ? std::optional(scales->columns(first / kScaleBlock, count / kScaleBlock)) : std::nullopt};
  }
};

/// The results of the gate's derivative.
struct Derivative {
  Forms gradient;  // of the gate and the up projection
  Forms hidden;    // the activation, times each row's weight
  PlacedMatrix dots;
};

class LayerParts : public LayerFactors {
 public:
  using LayerFactors::LayerFactors;

  void check_forced_kernel() const { planner_.check_forced_kernel(); }

  /// Of `gate_up` or `down`, with their scales and bias.
  [[nodiscard]] Weights weights(LayerSlot slot) const;
  /// Likewise for the backward pass, without the bias. It may take scratch.
  Weights transposed_weights(LayerSlot slot);

  void multiply(const Factor& rows, const Weights& weights, const PlacedMatrix& result);
  /// Each expert's left' right.
  void weight_gradient(const Factor& left, const Factor& right, const PlacedMatrix& result);
  /// Each expert's sum of rows.
  void bias_gradient(const PlacedMatrix& rows, bool weighted, const PlacedMatrix& result);

  /// From x, sorted, through the first GEMM, to the activation.
  Factor activate(const Factor& rows, const Weights& weights, const Forms& hidden);
  /// Scratch for that.
  Forms take_hidden();
  /// Scratch for a result of the gate's derivative.
  Forms take_derived(std::int64_t columns, WantedForms wanted);
  /// Likewise for the others.
  Derivative take_derivative(const Forms& gradient, bool wants_hidden);
  /// From the output's gradient, sorted, back through the second GEMM and the activation.
  void differentiate(const Factor& rows, const Weights& down, const Derivative& derivative);

 protected:
  /// It has a group for each expert. Under groups of K, A is the transpose of `left`.
  [[nodiscard]] LayerGemm gemm(Grouped form, const Factor& left, const PlacedMatrix& b, const PlacedMatrix& d) const;
  /// It quantises weights that are not yet fp8.
  LayerGemm product(const Factor& rows, const Weights& weights, const PlacedMatrix& result);
  void add(LayerGemm gemm);
  /// Whether the first GEMM can find a gate beside its up projection. Packed halves must be whole panels.
  [[nodiscard]] bool can_pair_halves() const;

  /// Adds the GEMMs that fill a matrix.
  using Multiply = std::function<void(const PlacedMatrix& result)>;
  /// As activate() and differentiate(), with the gate in a kernel of its own. They take scratch.
  Factor activate_apart(const Forms& hidden, const Multiply& multiply_into);
  void differentiate_apart(const Derivative& derivative, const Multiply& multiply_into);

 private:
  [[nodiscard]] GateOperands gate(GateConfig::Role role) const;
  [[nodiscard]] GateOperands forward_gate(const Forms& hidden) const;
  [[nodiscard]] GateOperands gradient_gate(const Derivative& derivative) const;
  /// In fp8, only such a GEMM can apply the gate.
  bool runs_tokens_along_m(const Problem& problem);

  LayerPlanner planner_{plan_};
};

}  // namespace raddle::detail
