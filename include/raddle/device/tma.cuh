// TMA copies a box of a tensor between global and shared memory. A box is named by its first element, last axis first.
// Loads fill what lies outside the tensor with zeros, and stores skip it.
#pragma once

#include "raddle/device/tile.cuh"

namespace raddle::device {

using detail::TensorMap;
using detail::arch::commit_tma_stores, detail::arch::fence_async_proxy, detail::arch::prefetch_tensor_map;
using detail::arch::wait_for_tma_reads;

/// Counts all the box's bytes on the mbarrier as they land.
RADDLE_DEVICE void tma_load(SharedAddress target, const TensorMap& map, SharedAddress barrier, int column, int row = 0,
                            int batch = 0) {
  detail::arch::tma_load(target, map, barrier, column, row, batch, detail::arch::cache_policy(false));
}

/// Likewise into each block of the cluster whose bit is set in `ranks`, at the same two addresses in all.
RADDLE_DEVICE void tma_load_multicast(unsigned ranks, SharedAddress target, const TensorMap& map, SharedAddress barrier,
                                      int column, int row = 0, int batch = 0) {
  detail::arch::tma_load_multicast(target, map, barrier, column, row, batch, detail::arch::cache_policy(false),
                                   static_cast<detail::u16>(ranks));
}

RADDLE_DEVICE void tma_store(const TensorMap& map, SharedAddress source, int column, int row = 0, int batch = 0) {
  detail::arch::tma_store(map, source, column, row, batch);
}

}  // namespace raddle::device
