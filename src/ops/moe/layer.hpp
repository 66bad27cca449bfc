// A pass of an experts layer: its checks and its lowering.
#pragma once

#include "raddle/moe.hpp"
#include "src/ops/layer/arguments.hpp"

namespace raddle::detail {

enum class LayerSlot : unsigned char {
  workspace,
  x,
  ids,
  routing_weights,
  gate_up,
  down,
  gate_up_scales,
  down_scales,
  gate_up_bias,
  down_bias,
  gate_up_a,  // this and the next three are the low-rank terms' factors
  gate_up_b,
  down_a,
  down_b,
  kept,
  out,  // in the backward pass, its gradient
  x_gradient,
  routing_gradient,
  gate_up_gradient,
  down_gradient,
  gate_up_bias_gradient,
  down_bias_gradient,
  gate_up_a_gradient,
  gate_up_b_gradient,
  down_a_gradient,
  down_b_gradient,
  alpha,  // this and the rest are numbers
  limit,
  one,
};

/// One pass of a valid layer.
struct Layer : SlotMatrices<LayerSlot::alpha> {
  bool is_backward = false;
  Gate gate = Gate::swiglu;
  bool interleaved = false;
  bool in_fp8 = false;

  [[nodiscard]] DType type() const { return (*this)[LayerSlot::x].matrix.dtype; }
  [[nodiscard]] std::int64_t tokens() const { return (*this)[LayerSlot::x].matrix.rows; }
  [[nodiscard]] std::int64_t columns() const { return (*this)[LayerSlot::x].matrix.columns; }
  [[nodiscard]] std::int64_t pairs() const { return tokens() * (*this)[LayerSlot::ids].matrix.columns; }
  [[nodiscard]] std::int64_t count() const { return (*this)[LayerSlot::down].matrix.batch; }
  [[nodiscard]] std::int64_t width() const { return (*this)[LayerSlot::down].matrix.rows; }
  /// The part of `kept` that has the gate and up projections. The rest has x times gate_up_a.
  [[nodiscard]] std::optional<PlacedMatrix> projections() const {
    const std::optional<PlacedMatrix> kept = find(LayerSlot::kept);
    return kept ? std::optional(kept->columns(0, 2 * width())) : std::nullopt;
  }

  friend bool operator==(const Layer&, const Layer&) = default;
};

/// As the caller knows it.
const char* name_of(LayerSlot slot, bool is_backward);

ValidCall<Layer> validate_forward(const ConstView& x, const Routing& routing, const Experts& experts, const View& out,
                                  const std::optional<View>& kept, const Options& options);
ValidCall<Layer> validate_backward(const ConstView& x, const Routing& routing, const Experts& experts,
                                   const ConstView& kept, const ConstView& out_gradient,
                                   const ExpertGradients& gradients, const Options& options);

Hash hash_of(const Layer& layer);
void lower(PlanBuilder& plan, const Layer& layer);

}  // namespace raddle::detail
