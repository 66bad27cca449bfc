// A gated MLP, forward and backward. Set the fields of each struct by name.
#pragma once

#include "raddle/gemm.hpp"
#include "raddle/packed.hpp"

namespace raddle {

/// Of width I, for tokens of width H. The weights have the tokens' type and a linear layer's shapes, with any strides.
struct GatedMlp {
  ConstView gate{};  ///< [I,H]
  ConstView up{};    ///< [I,H]
  ConstView down{};  ///< [H,I]
  Gate activation = Gate::swiglu;
  float alpha = 1.702F;  ///< Of `clamped_swiglu`. Other gates refuse any other value.
  float limit = 7;       ///< Of `clamped_swiglu` and `limited_swiglu`, likewise.

  /// `tensor`, `row` or `block` multiplies in fp8. The weights are quantised in each call.
  std::optional<Recipe> recipe{};

  /// Each takes the place of its view, which stays unset. They get no gradient, and take no recipe.
  std::optional<PackedWeight> packed_gate{};
  std::optional<PackedWeight> packed_up{};
  std::optional<PackedWeight> packed_down{};
};

/// out = activation(x gate^T, x up^T) down^T. `x` and `out` are [T,H], and f16, bf16 or f32. `kept`, of [T,2I] and
/// their type, receives the gate and the up projection, which the backward pass needs.
///
/// Leave `kept` out for inference. Scratch comes from `Options::allocator`, or else from the library.
void gated_mlp(const ConstView& x, const GatedMlp& mlp, const View& out, const std::optional<View>& kept = {},
               const Options& options = {});

/// Each is shaped like what it is the gradient of, and is overwritten. One that is left out is not computed.
struct MlpGradients {
  std::optional<View> x{};  ///< Of x's type. The others may have any of f16, bf16 and f32.
  std::optional<View> gate{};
  std::optional<View> up{};
  std::optional<View> down{};
};

/// Takes the arguments of the forward call, what that kept, and the gradient of its `out`.
void gated_mlp_backward(const ConstView& x, const GatedMlp& mlp, const ConstView& kept, const ConstView& out_gradient,
                        const MlpGradients& gradients, const Options& options = {});

}  // namespace raddle
