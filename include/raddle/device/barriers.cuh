// Named barriers, mbarriers and clusters, and what divides a block's warps into roles.
#pragma once

#include "kernels/lib/arch/arch.cuh"

namespace raddle::device {

using detail::arch::cluster_arrive, detail::arch::cluster_rank, detail::arch::cluster_wait;
using detail::arch::elect_one, detail::arch::grow_registers, detail::arch::shrink_registers, detail::arch::sync_threads;
using detail::arch::fence_mbarrier_init, detail::arch::mbarrier_init, detail::arch::mbarrier_wait;
using detail::arch::mbarrier_arrive, detail::arch::mbarrier_arrive_at, detail::arch::mbarrier_arrive_expecting;

/// Of a one-dimensional block. The shuffle shows the compiler that the whole warp branches one way on it.
RADDLE_DEVICE int warp_index() { return detail::arch::shuffle(detail::arch::thread_index() / detail::kWarpSize, 0); }
RADDLE_DEVICE int lane_index() { return detail::arch::thread_index() % detail::kWarpSize; }

}  // namespace raddle::device
