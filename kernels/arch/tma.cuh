// The copy engine (TMA). Every tensor map has rank 3, and a box is named by its first element, innermost axis first.
// The first coordinate is a multiple of 16 bytes. Loads fill what lies outside the tensor with zeros. Stores skip it,
// but only in whole 16-byte words, and their coordinates must not be negative.
#pragma once

#include "kernels/base.cuh"

namespace raddle::detail::arch {

RADDLE_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Loads a box, and counts all of its bytes, zero fill included, on `barrier`.
RADDLE_DEVICE void tma_load(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
          "r"(target),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z)
      : "memory");
}

/// Likewise into each block of the cluster whose bit is set in `ranks`: the same target and barrier addresses in all.
RADDLE_DEVICE void tma_load_multicast(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y,
                                      int z, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(ranks)
      : "memory");
}

/// A hint that brings a box into L2. It returns no data, and L2 stays coherent with later writes.
RADDLE_DEVICE void tma_prefetch(const TensorMap& map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z)
               : "memory");
}

RADDLE_DEVICE void tma_store(const TensorMap& map, SharedAddress source, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
               "r"(source), "r"(x), "r"(y), "r"(z)
               : "memory");
}

/// Closes this thread's group of stores.
RADDLE_DEVICE void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but this thread's newest `Pending` groups have read their shared memory. Their writes may still be
/// on the way; the end of the grid waits for those.
template <int Pending>
RADDLE_DEVICE void wait_for_tma_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Orders this thread's ordinary shared-memory accesses before later ones by the copy engine or the tensor cores.
RADDLE_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace raddle::detail::arch
