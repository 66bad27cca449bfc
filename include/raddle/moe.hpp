// The experts of a mixture-of-experts layer, forward and backward. Set the fields of each struct by name.
#pragma once

#include "raddle/gemm.hpp"
#include "raddle/packed.hpp"

namespace raddle {

/// Where each of T tokens goes. Only the device reads it.
struct Routing {
  ConstView ids{};      ///< [T,k], i32 or i64. An id outside 0 to E - 1 adds nothing.
  ConstView weights{};  ///< [T,k], f16, bf16 or f32.
};

/// A term `a b` that adds to each expert's [K,N] matrix, as in LoRA. The sum is never formed. Both have x's type.
struct LowRank {
  ConstView a{};  ///< [E,K,r]
  ConstView b{};  ///< [E,r,N]
};

/// E experts of width I, for tokens of width H. Shapes are logical, and any strides are taken.
struct Experts {
  ConstView gate_up{};                      ///< [E,H,2I]
  ConstView down{};                         ///< [E,I,H]
  std::optional<ConstView> gate_up_bias{};  ///< [E,2I]
  std::optional<ConstView> down_bias{};     ///< [E,H]
  Gate gate = Gate::swiglu;
  bool interleaved = false;  ///< Gate and up take turns along 2I. Otherwise the gate is the first half.
  float alpha = 1.702F;      ///< Of `clamped_swiglu`. Other gates refuse any other value.
  float limit = 7;           ///< Of `clamped_swiglu` and `limited_swiglu`, likewise.

  /// `block` multiplies in fp8. Each pass quantises the weights for itself, unless they are fp8 and come with scales.
  /// To read float weights once a step, `quantize_both` them in blocks of 128x128. Give the forward pass the output
  /// that is contiguous along the summed axis, and the backward pass the other.
  std::optional<Recipe> recipe{};
  std::optional<ConstView> gate_up_scales{};  ///< One for each 128x128 of each expert's matrix.
  std::optional<ConstView> down_scales{};

  std::optional<LowRank> gate_up_low_rank{};  ///< Not with a recipe.
  std::optional<LowRank> down_low_rank{};

  /// Each takes the place of its view, which stays unset. They get no gradient, and take no recipe.
  std::optional<PackedWeight> packed_gate_up{};  ///< E matrices of [2I,H]
  std::optional<PackedWeight> packed_down{};     ///< E matrices of [H,I]
};

/// out[t] = the sum over j, in order, of weights[t,j] times what expert ids[t,j] makes of x[t]. `x` and `out` are
/// [T,H], and f16, bf16 or f32. `kept`, of [T k, 2I] and their type, receives all that the backward pass needs besides.
/// It has r more columns with a `gate_up_low_rank`. Its last rows, one for each id that adds nothing, are zero.
///
/// Leave `kept` out for inference. Scratch comes from `Options::allocator`, or else from the library.
void moe_experts(const ConstView& x, const Routing& routing, const Experts& experts, const View& out,
                 const std::optional<View>& kept = {}, const Options& options = {});

/// Each is shaped like what it is the gradient of. It is overwritten, and may serve as scratch before that. One that is
/// left out is not computed.
struct ExpertGradients {
  std::optional<View> x{};  ///< Of x's type. The others may have any of f16, bf16 and f32.
  std::optional<View> routing_weights{};
  std::optional<View> gate_up{};
  std::optional<View> down{};
  std::optional<View> gate_up_bias{};
  std::optional<View> down_bias{};
  std::optional<View> gate_up_a{};  ///< This and the next three are of the low-rank terms' factors.
  std::optional<View> gate_up_b{};
  std::optional<View> down_a{};
  std::optional<View> down_b{};
};

/// Takes the arguments of the forward call, what that kept, and the gradient of its `out`.
void moe_experts_backward(const ConstView& x, const Routing& routing, const Experts& experts, const ConstView& kept,
                          const ConstView& out_gradient, const ExpertGradients& gradients, const Options& options = {});

}  // namespace raddle
