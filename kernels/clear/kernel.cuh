// Zeroes the words in which the next kernel gathers maxima.
#pragma once

#include "kernels/clear/params.cuh"
#include "kernels/lib/arch/arch.cuh"

namespace raddle::detail {

RADDLE_DEVICE void clear(const ClearParams& params) {
  arch::release_next_grid();
  arch::wait_for_prior_grid();
  for (i64 index = i64{arch::block_index()} * kClearThreads + arch::thread_index(); index < params.count;
       index += i64{arch::block_count()} * kClearThreads) {
    arch::store_global(params.words + index, 0U);
  }
}

}  // namespace raddle::detail
