// A pass of a gated MLP: its checks and its lowering.
#pragma once

#include "raddle/mlp.hpp"
#include "src/ops/layer/arguments.hpp"

namespace raddle::detail {

enum class MlpSlot : unsigned char {
  workspace,
  x,
  gate,
  up,
  down,
  kept,
  out,  // in the backward pass, its gradient
  x_gradient,
  gate_gradient,
  up_gradient,
  down_gradient,
  alpha,  // from here on, they are numbers
  limit,
  one,
};

/// One pass of a valid MLP.
struct MlpPass : SlotMatrices<MlpSlot::alpha> {
  bool is_backward = false;
  Gate activation = Gate::swiglu;
  std::optional<Recipe> recipe{};

  friend bool operator==(const MlpPass&, const MlpPass&) = default;
};

/// As the caller knows it.
const char* name_of(MlpSlot slot, bool is_backward);

ValidCall<MlpPass> validate_forward(const ConstView& x, const GatedMlp& mlp, const View& out,
                                    const std::optional<View>& kept, const Options& options);
ValidCall<MlpPass> validate_backward(const ConstView& x, const GatedMlp& mlp, const ConstView& kept,
                                     const ConstView& out_gradient, const MlpGradients& gradients,
                                     const Options& options);

Hash hash_of(const MlpPass& pass);
void lower(PlanBuilder& plan, const MlpPass& pass);

}  // namespace raddle::detail
