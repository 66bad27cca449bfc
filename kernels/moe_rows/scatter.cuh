// Copies each row of the source to the rows of the target that its indices name, and may quantise it on the way. Unlike
// a gather, that reads and quantises it once.
//
// Contract: any strides are safe. Rows that no index names stay as they are.
#pragma once

#include "kernels/lib/tile/scaling.cuh"
#include "kernels/moe_rows/token_walk.cuh"

namespace raddle::detail {

/// `store` takes each place in the target.
template <class Store>
RADDLE_DEVICE void for_each_copy(const CombineParams& params, TileOrigin place, Store store) {
  constexpr int kInFlight = 8;
  RADDLE_NO_UNROLL
  for (int first = 0; first < params.count; first += kInFlight) {
    int rows[kInFlight];
    load_sorted_rows<kInFlight>(params, place.row, first, rows);
    RADDLE_UNROLL
    for (const int row : rows) {
      if (row >= 0) store(TileOrigin{static_cast<u32>(row), place.column});
    }
  }
}

template <DType Type>
RADDLE_DEVICE void scatter(const CombineParams& params) {
  for_each_vector(params.rows, params.columns, [&](TileOrigin place, int count) {
    const auto values = Vector8<Type>::load(params.source, place, count);
    for_each_copy(params, place, [&](TileOrigin copy) { values.store(params.target, copy, count); });
  });
}

template <DType Type>
RADDLE_DEVICE void scatter_quantized(const CombineParams& params) {
  for_each_vector(params.rows, params.columns, [&](TileOrigin place, int count) {
    const QuantizedVector values(Vector8<Type>::load(params.source, place, count));
    for_each_copy(params, place, [&](TileOrigin copy) { values.store(params.target, params.scales, copy, count); });
  });
}

}  // namespace raddle::detail
