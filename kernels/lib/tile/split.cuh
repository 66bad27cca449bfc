// Splits f32 values into three bf16 parts, which the tensor cores multiply exactly.
//
// bf16's least value is 2^16 times f32's, so a value is first scaled by 2^16. Its parts then add up to it exactly, even
// if it is subnormal. Each part is rounded to nearest, so what follows it is at most 2^-8 of it, and has no bias. The
// parts of a value that the scale takes out of range, or that is not finite, make every sum that they enter infinite
// or NaN. The kernel that multiplies them recomputes such sums.
#pragma once

#include "kernels/lib/tile/config.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

inline constexpr float kSplitScale = 0x1p16F;

/// The parts of two values, largest first. `low`'s are the lower halves.
struct SplitPair {
  u32 parts[kSplitParts];

  RADDLE_DEVICE SplitPair(float low, float high) {
    low = arch::multiply(low, kSplitScale);
    high = arch::multiply(high, kSplitScale);
    RADDLE_UNROLL
    for (u32& part : parts) {
      part = arch::pack_pair<DType::bf16>(low, high);
      low = arch::add(low, -widen<DType::bf16>(static_cast<u16>(part)));
      high = arch::add(high, -widen_high<DType::bf16>(part));
    }
  }
};

}  // namespace raddle::detail
