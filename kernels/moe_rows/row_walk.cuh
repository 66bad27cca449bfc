// The loop of the kernels that move whole rows: a block takes a row, and a thread eight elements of it.
#pragma once

#include "kernels/lib/tile/vector8.cuh"
#include "kernels/moe_rows/params.cuh"

namespace raddle::detail {

/// Calls `visit` with the place of each of this thread's vectors, and the count of elements from there on, which may be
/// 0: whole warps make every call.
template <class Visit>
RADDLE_DEVICE void visit_vectors(u32 first_row, u32 rows, u32 columns, Visit visit) {
  for (u32 row = first_row + static_cast<u32>(arch::block_index()); row < rows;
       row += static_cast<u32>(arch::block_count())) {
    RADDLE_NO_UNROLL
    for (u32 first = 0; first < columns; first += kCombineColumns) {
      const u32 column = first + static_cast<u32>(arch::thread_index() * kVectorWidth);
      visit(TileOrigin{row, column}, count_from(column, columns));
    }
  }
}

/// The sorted rows of a token's choices from `first` on. Past its last choice they are negative.
template <int Count>
RADDLE_DEVICE void load_sorted_rows(const CombineParams& params, u32 token, int first, int* rows) {
  const int* const indices = params.indices + i64{token} * params.count + first;
  RADDLE_UNROLL
  for (int i = 0; i < Count; ++i) rows[i] = first + i < params.count ? arch::load_global(indices + i) : -1;
}

/// A kernel's first visit_vectors, which waits for the kernel before.
template <class Visit>
RADDLE_DEVICE void for_each_vector(u32 rows, u32 columns, Visit visit) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  visit_vectors(0, rows, columns, visit);
}

}  // namespace raddle::detail
