// A prefix sum, or any other associative join, over the threads of a block.
#pragma once

#include "kernels/lib/arch/arch.cuh"

namespace raddle::detail {

template <class T>
struct Totals {
  T before;  // of those before this one
  T all;
};

/// All threads of the block call this. `scratch` has room for a T for each warp.
template <int Warps, class T, class Join>
RADDLE_DEVICE Totals<T> block_scan(T value, T neutral, Join join, SharedAddress scratch) {
  const int lane = arch::thread_index() % kWarpSize;
  const int own_warp = arch::thread_index() / kWarpSize;
  const auto total_of = [&](int warp) { return scratch + static_cast<u32>(warp) * u32{sizeof(T)}; };
  const auto earlier = [&](int distance) {
    auto words = bit_cast<Vector<int, sizeof(T) / 4>>(value);
    RADDLE_UNROLL
    for (int i = 0; i < int{sizeof(T) / 4}; ++i) words[i] = arch::shuffle(words[i], max(lane - distance, 0));
    return lane < distance ? neutral : bit_cast<T>(words);
  };
  RADDLE_UNROLL
  for (int distance = 1; distance < kWarpSize; distance *= 2) value = join(earlier(distance), value);
  Totals<T> totals{earlier(1), neutral};
  arch::sync_block();
  if (lane == kWarpSize - 1) arch::store_shared(total_of(own_warp), value);
  arch::sync_block();
  RADDLE_UNROLL
  for (int warp = 0; warp < Warps; ++warp) {
    if (warp == own_warp) totals.before = join(totals.all, totals.before);
    totals.all = join(totals.all, arch::load_shared<T>(total_of(warp)));
  }
  return totals;
}

}  // namespace raddle::detail
