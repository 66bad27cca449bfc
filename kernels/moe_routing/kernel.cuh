// The gradient of a routing weight is its expert's output times the output's gradient. That output is not kept: the
// activation's derivative leaves the same product in parts, and this adds them up, with the bias's share.
//
// Contract: any strides are safe. A pair with no expert here gets zero.
#pragma once

#include "kernels/lib/moe/reals.cuh"
#include "kernels/moe_routing/params.cuh"

namespace raddle::detail {

template <DType Type>
RADDLE_DEVICE float lane_part(const RoutingParams& params, TileOrigin pair, int row) {
  const int lane = arch::thread_index() % kWarpSize;
  float sum = 0;
  for (int i = lane; i < params.dots_per_row; i += kWarpSize) {
    sum += arch::load_global(params.dots + (i64{row} * params.dots_per_row + i));
  }
  if (params.bias.matrix.data == nullptr) return sum;
  const auto expert =
      static_cast<u32>(read_integer(params.ids, static_cast<int>(pair.row), static_cast<int>(pair.column)));
  for (auto column = static_cast<u32>(lane); column < params.columns; column += kWarpSize) {
    sum = arch::multiply_add(read_real({params.out_gradient, Type}, {pair.row, column}),
                             read_real(params.bias, {expert, column}), sum);
  }
  return sum;
}

/// A warp takes a pair.
template <DType Type>
RADDLE_DEVICE void routing_gradient(const RoutingParams& params) {
  constexpr u32 kWarps = kLayerThreads / kWarpSize;
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  for (u32 pair = static_cast<u32>(arch::block_index()) * kWarps + static_cast<u32>(arch::thread_index() / kWarpSize);
       pair < static_cast<u32>(params.sorted.pairs); pair += static_cast<u32>(arch::block_count()) * kWarps) {
    const TileOrigin place = place_of_pair(params.sorted.choices, static_cast<int>(pair));
    const int row = arch::load_global(params.sorted.row_of_pair + pair);
    const float total = sum_of_lanes(row < 0 ? 0.0F : lane_part<Type>(params, place, row));
    if (arch::thread_index() % kWarpSize == 0) write_real(params.target, place, total);
  }
}

}  // namespace raddle::detail
