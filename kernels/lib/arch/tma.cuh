// TMA, the tensor memory accelerator. Every tensor has rank 3, and a box is named by its first element, innermost axis
// first. The first coordinate is a multiple of 16 bytes. Loads fill what lies outside the tensor with zeros. Stores
// skip it, but only in whole 16-byte words, and their coordinates must not be negative.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail::arch {

RADDLE_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// How long L2 should keep what a load brings in.
struct CachePolicy {
  u64 bits = 0;
};

/// With `read_once`, the lines are the first to go. Any policy from createpolicy, even evict_normal, stops the hardware
/// from merging different SMs' requests for one line, which costs up to half of L2's rate. So the other is no policy.
RADDLE_DEVICE CachePolicy cache_policy(bool read_once) {
  constexpr u64 kNone = u64{1} << 60;
  constexpr u64 kEvictFirst = u64{0x12f} << 52;  // what createpolicy gives on sm_90, where it would take two registers
  return {read_once ? kEvictFirst : kNone};
}

/// Loads a box, and counts all of its bytes, zero fill included, on `barrier`.
RADDLE_DEVICE void tma_load(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y, int z,
                            CachePolicy policy) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "l"(policy.bits)
      : "memory");
}

/// Likewise into each block of the cluster whose bit is set in `ranks`: the same target and barrier addresses in all.
RADDLE_DEVICE void tma_load_multicast(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y,
                                      int z, CachePolicy policy, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5}], [%2], %6, %7;" ::"r"(target),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"(ranks), "l"(policy.bits)
      : "memory");
}

/// A hint that brings a box into L2. It returns no data, and L2 stays coherent with later writes.
RADDLE_DEVICE void tma_prefetch(const TensorMap& map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z)
               : "memory");
}

/// Declares that these bytes may hold anything until they are next written, since what comes of them is thrown away.
/// It costs nothing on a GPU. The simulator fills them with NaNs.
RADDLE_DEVICE void leave_undefined(SharedAddress /*first*/, int /*bytes*/) {}

RADDLE_DEVICE void tma_store(const TensorMap& map, SharedAddress source, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
               "r"(source), "r"(x), "r"(y), "r"(z)
               : "memory");
}

/// With a ragged tensor map, the lines from `end` on count as outside the tensor. See kRaggedLines.
struct RaggedLine {
  int line;
  int end;

  RADDLE_DEVICE RaggedLine(int y, int limit) {
    const int inside = min(static_cast<int>(static_cast<u32>(limit) - static_cast<u32>(y)), 256);  // no box is longer
    line = kRaggedLines - inside;
    end = static_cast<int>(static_cast<u32>(y) + static_cast<u32>(inside));
  }
};

RADDLE_DEVICE void tma_store_until(const TensorMap& map, SharedAddress source, int x, int y, int z, int end) {
  const RaggedLine at(y, end);
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];" ::"l"(&map),
               "r"(source), "r"(x), "r"(at.line), "r"(z), "r"(at.end), "r"(kRaggedLines)
               : "memory");
}

/// A multicast, unless `ranks` is 0.
RADDLE_DEVICE void tma_load_until(SharedAddress target, const TensorMap& map, SharedAddress barrier, int x, int y,
                                  int z, int end, u16 ranks) {
  const RaggedLine at(y, end);
  if (ranks == 0) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(target),
        "l"(&map), "r"(barrier), "r"(x), "r"(at.line), "r"(z), "r"(at.end), "r"(kRaggedLines)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;" ::"r"(target),
        "l"(&map), "r"(barrier), "r"(x), "r"(at.line), "r"(z), "r"(at.end), "r"(kRaggedLines), "h"(ranks)
        : "memory");
  }
}

/// Closes this thread's group of stores.
RADDLE_DEVICE void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but this thread's newest `Pending` groups have read their shared memory. Their writes may still be
/// on the way; the end of the grid waits for those.
template <int Pending>
RADDLE_DEVICE void wait_for_tma_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

/// Orders this thread's ordinary shared-memory accesses before later ones by TMA or the tensor cores.
RADDLE_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace raddle::detail::arch
