#pragma once

#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/arch/math.cuh"
#include "kernels/loss/params.cuh"

namespace raddle::detail {

/// The products are rounded. Fused into a later subtraction, a huge logit would not cancel itself.
RADDLE_DEVICE Logit logit_of(float accumulator, LogitSettings settings) {
  const float scaled = arch::multiply(accumulator, settings.scale);
  if (settings.cap == 0) return {scaled, 1};
  const float share = tanhf(arch::multiply(scaled, 1 / settings.cap));
  return {arch::multiply(share, settings.cap), arch::multiply_add(-share, share, 1.0F)};
}

}  // namespace raddle::detail
