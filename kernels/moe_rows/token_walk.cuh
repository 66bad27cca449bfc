// How the scatter and the combine go from tokens to their sorted rows.
#pragma once

#include "kernels/lib/moe/row_walk.cuh"
#include "kernels/moe_rows/params.cuh"

namespace raddle::detail {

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
