#pragma once

#include "kernels/lib/epilogue/params.cuh"
#include "kernels/quantize/params.cuh"

namespace raddle::detail {

struct DerivativeConfig {
  GateConfig gate;
  QuantizeConfig gradient;  // of the gate and the up projection
  QuantizeConfig hidden;    // which has at most one output
};

/// A tile's gradient waits in shared memory, in 16 bits, after what the quantiser takes.
inline constexpr int kGradientLd = 2 * kScaleBlock * 2;
inline constexpr int kDerivativeSharedBytes = kQuantizeSharedBytes + kScaleBlock * kGradientLd;

struct DerivativeParams {
  GateParams gate;    // which has no `hidden`, and may have no `gradient`
  GroupTable blocks;  // if there are experts: a ticket for each 128 rows of one
  int tiles = 0;
  Divisor tiles_across;
  QuantizedParams gradient[2];
  QuantizedParams hidden;
};

}  // namespace raddle::detail
