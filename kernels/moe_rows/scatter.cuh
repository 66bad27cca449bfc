// Copies each row of the source to the rows of the target that its indices name. Unlike a gather, that reads it once.
//
// Contract: any strides are safe. Rows that no index names stay as they are.
#pragma once

#include "kernels/moe_rows/row_walk.cuh"

namespace raddle::detail {

template <DType Type>
RADDLE_DEVICE void scatter(const CombineParams& params) {
  for_each_vector(params.rows, params.columns, [&](TileOrigin place, int count) {
    const auto values = Vector8<Type>::load(params.source, place, count);
    const int* const indices = params.indices + i64{place.row} * params.count;
    RADDLE_NO_UNROLL
    for (int i = 0; i < params.count; ++i) {
      const int row = arch::load_global(indices + i);
      if (row >= 0) values.store(params.target, {static_cast<u32>(row), place.column}, count);
    }
  });
}

}  // namespace raddle::detail
