// Puts the columns of 16-bit tokens in the order of a packed weight whose groups are scattered.
//
// Contract: any strides are safe. The order holds only columns that exist. Rows past the last end are left as they are.
#pragma once

#include "kernels/lib/moe/row_walk.cuh"
#include "kernels/packed_order/params.cuh"

namespace raddle::detail {

/// The first whose rows end after `row`.
RADDLE_DEVICE int matrix_of_row(const OrderParams& params, u32 row) {
  int low = 0;
  for (int high = params.matrices - 1; low < high;) {
    const int middle = (low + high) / 2;
    if (static_cast<u32>(arch::load_global(params.ends + middle)) > row) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

RADDLE_DEVICE void order_columns(const OrderParams& params) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  const u32 rows =
      params.ends == nullptr ? params.rows : static_cast<u32>(arch::load_global(params.ends + params.matrices - 1));
  visit_vectors(0, rows, params.columns, [&](TileOrigin place, int count) {
    const auto matrix = static_cast<u32>(matrix_of_row(params, place.row));
    const u32 row = params.source_of_row == nullptr
                        ? place.row
                        : static_cast<u32>(arch::load_global(params.source_of_row + place.row));
    Vector8<DType::bf16> bits;
    RADDLE_UNROLL
    for (int i = 0; i < kVectorWidth; ++i) {
      if (i >= count) break;
      const u32 column =
          arch::load_global(element_at<const u32>(params.order, {matrix, place.column + static_cast<u32>(i)}));
      bits.part(i) |= u32{arch::load_global(element_at<const u16>(params.source, {row, column}))} << i % 2 * 16;
    }
    bits.store(params.target, place, count);
  });
}

}  // namespace raddle::detail
