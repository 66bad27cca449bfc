// What a user's expression can call, beside CUDA's own functions. Only the kernels that have one include this.
#pragma once

#include "kernels/lib/arch/math.cuh"
#include "kernels/lib/epilogue/activation.cuh"

namespace raddle_expression {

RADDLE_DEVICE float relu(float x) { return raddle::detail::activate<raddle::Activation::relu>(x); }
RADDLE_DEVICE float silu(float x) { return raddle::detail::activate<raddle::Activation::silu>(x); }
RADDLE_DEVICE float gelu(float x) { return raddle::detail::gelu(x); }
RADDLE_DEVICE float sigmoid(float x) { return raddle::detail::sigmoid(x); }

}  // namespace raddle_expression
