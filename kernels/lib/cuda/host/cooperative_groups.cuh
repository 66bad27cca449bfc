// The simulator's <cooperative_groups.h> and its reduce.h and scan.h: a block, and its tiles of up to 32 threads.
#pragma once

#include "kernels/lib/cuda/host/cuda.cuh"

namespace cooperative_groups {

struct thread_block {
  static void sync(RADDLE_SITE) { raddle_barrier(0, false, site); }
  static unsigned thread_rank() { return static_cast<unsigned>(raddle::detail::arch::thread_index()); }
  static unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned num_threads() { return size(); }
  static dim3 thread_index() { return threadIdx; }
  static dim3 group_index() { return blockIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

template <unsigned Size, class Parent = void>
class thread_block_tile {
  static_assert(Size <= 32, "the simulator has no tiles of more than 32 threads");

 public:
  explicit thread_block_tile(unsigned rank_in_parent, unsigned parent_size)
      : number_(rank_in_parent / Size), tiles_((parent_size + Size - 1) / Size) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& other)
      : number_(other.meta_group_rank()), tiles_(other.meta_group_size()) {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }
  static unsigned thread_rank() { return raddle::detail::sim::lane() % Size; }
  unsigned meta_group_rank() const { return number_; }
  unsigned meta_group_size() const { return tiles_; }

  static void sync(RADDLE_SITE) { __syncwarp(mask(), site); }
  static unsigned ballot(int vote, RADDLE_SITE) { return __ballot_sync(mask(), vote, site) >> first_lane(); }
  static int any(int vote, RADDLE_SITE) { return __any_sync(mask(), vote, site); }
  static int all(int vote, RADDLE_SITE) { return __all_sync(mask(), vote, site); }

#define RADDLE_SHUFFLE(name)                                    \
  template <class T>                                            \
  static T name(T value, unsigned operand, RADDLE_SITE) {       \
    return __##name##_sync(mask(), value, operand, Size, site); \
  }
  RADDLE_SHUFFLE(shfl)
  RADDLE_SHUFFLE(shfl_up)
  RADDLE_SHUFFLE(shfl_down)
  RADDLE_SHUFFLE(shfl_xor)
#undef RADDLE_SHUFFLE

 private:
  static unsigned first_lane() { return raddle::detail::sim::lane() / Size * Size; }
  static unsigned mask() { return ~0U >> (32 - Size) << first_lane(); }

  unsigned number_;
  unsigned tiles_;
};

template <unsigned MostThreads = 1024>
struct block_tile_memory {};

inline thread_block this_thread_block() { return {}; }
template <unsigned MostThreads>
thread_block this_thread_block(block_tile_memory<MostThreads>& /*scratch*/) {
  return {};
}

template <unsigned Size, class Parent>
thread_block_tile<Size> tiled_partition(const Parent& parent) {
  return thread_block_tile<Size>(parent.thread_rank(), parent.size());
}

template <class Group>
void sync(const Group& group, RADDLE_SITE) {
  group.sync(site);
}

#define RADDLE_JOIN(name, joined)                   \
  template <class T>                                \
  struct name {                                     \
    T operator()(T a, T b) const { return joined; } \
  };
RADDLE_JOIN(plus, a + b)
RADDLE_JOIN(less, b < a ? b : a)
RADDLE_JOIN(greater, a < b ? b : a)
RADDLE_JOIN(bit_and, a& b)
RADDLE_JOIN(bit_or, a | b)
RADDLE_JOIN(bit_xor, a ^ b)
#undef RADDLE_JOIN

template <class Tile, class T, class Join>
T reduce(const Tile& tile, T value, Join join, RADDLE_SITE) {
  for (unsigned step = tile.size() / 2; step > 0; step /= 2) value = join(value, tile.shfl_xor(value, step, site));
  return value;
}

template <class Tile, class T, class Join = plus<T>>
T inclusive_scan(const Tile& tile, T value, Join join = {}, RADDLE_SITE) {
  for (unsigned step = 1; step < tile.size(); step *= 2) {
    const T before = tile.shfl_up(value, step, site);
    if (tile.thread_rank() >= step) value = join(before, value);
  }
  return value;
}

template <class Tile, class T, class Join = plus<T>>
T exclusive_scan(const Tile& tile, T value, Join join = {}, RADDLE_SITE) {
  const T before = tile.shfl_up(inclusive_scan(tile, value, join, site), 1, site);
  return tile.thread_rank() == 0 ? T() : before;
}

}  // namespace cooperative_groups
