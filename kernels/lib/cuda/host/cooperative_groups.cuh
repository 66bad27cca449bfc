// The simulator's <cooperative_groups.h> and its reduce.h and scan.h: a block, and groups of lanes within one warp.
#pragma once

#include "kernels/lib/cuda/host/cuda.cuh"

namespace cooperative_groups {

class thread_group {
 public:
  void sync(RADDLE_SITE) const {
    lanes_ == 0 ? static_cast<void>(raddle_barrier(0, false, site)) : __syncwarp(lanes_, site);
  }
  unsigned thread_rank() const {
    if (lanes_ == 0) return static_cast<unsigned>(raddle::detail::arch::thread_index());
    return __popc(lanes_ & ((1U << raddle::detail::sim::lane()) - 1));
  }
  unsigned size() const { return lanes_ == 0 ? blockDim.x * blockDim.y * blockDim.z : __popc(lanes_); }
  unsigned num_threads() const { return size(); }

 protected:
  explicit thread_group(unsigned lanes) : lanes_(lanes) {}

  unsigned lanes_;  // 0 for the whole block
};

struct thread_block : thread_group {
  thread_block() : thread_group(0) {}

  static dim3 thread_index() { return threadIdx; }
  static dim3 group_index() { return blockIdx; }
  static dim3 group_dim() { return blockDim; }
  static dim3 dim_threads() { return blockDim; }
};

/// Any lanes of a warp. A thread's rank is the number of them before it.
class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned lanes, unsigned number = 0, unsigned groups = 1)
      : thread_group(lanes), number_(number), groups_(groups) {}

  /// The running thread's part of the parent, which is cut into parts of `size` threads.
  static coalesced_group part_of(const thread_group& parent, unsigned size) {
    unsigned lanes = coalesced_group(parent).lanes_;
    const unsigned place = lanes == 0 ? raddle::detail::sim::lane() : parent.thread_rank();
    lanes = without_first(lanes == 0 ? ~0U : lanes, place / size * size);
    return coalesced_group(lanes ^ without_first(lanes, size), parent.thread_rank() / size,
                           (parent.size() + size - 1) / size);
  }

  unsigned meta_group_rank() const { return number_; }
  unsigned meta_group_size() const { return groups_; }

  unsigned ballot(int vote, RADDLE_SITE) const { return ranks_of(__ballot_sync(lanes_, vote, site)); }
  int any(int vote, RADDLE_SITE) const { return __any_sync(lanes_, vote, site); }
  int all(int vote, RADDLE_SITE) const { return __all_sync(lanes_, vote, site); }
  template <class T>
  unsigned match_any(T value, RADDLE_SITE) const {
    return ranks_of(__match_any_sync(lanes_, value, site));
  }

  template <class T>
  T shfl(T value, unsigned rank, RADDLE_SITE) const {
    return take(value, rank % size(), site);
  }
  template <class T>
  T shfl_up(T value, unsigned delta, RADDLE_SITE) const {
    return take(value, thread_rank() - delta, site);
  }
  template <class T>
  T shfl_down(T value, unsigned delta, RADDLE_SITE) const {
    return take(value, thread_rank() + delta, site);
  }

 protected:
  /// A thread whose source is not in the group keeps its own value. A large one moves in pieces.
  template <class T>
  T take(T value, unsigned rank, raddle::detail::sim::Site site) const {
    constexpr unsigned kBytes = (sizeof(T) | 8) & -(sizeof(T) | 8);
    struct Pieces {
      raddle::detail::Bits<kBytes> each[sizeof(T) / kBytes];
    } pieces = __builtin_bit_cast(Pieces, value);
    const unsigned source = rank < size() ? __builtin_ctz(without_first(lanes_, rank)) : raddle::detail::sim::lane();
    for (auto& piece : pieces.each) piece = __shfl_sync(lanes_, piece, source, warpSize, site);
    return __builtin_bit_cast(T, pieces);
  }

 private:
  explicit coalesced_group(const thread_group& group) : thread_group(group) {}

  static unsigned without_first(unsigned lanes, unsigned count) {
    for (; count > 0; --count) lanes &= lanes - 1;
    return lanes;
  }
  unsigned ranks_of(unsigned some_lanes) const {
    unsigned ranks = 0;
    for (unsigned rest = lanes_, bit = 1; rest != 0; rest &= rest - 1, bit *= 2)
      ranks |= some_lanes & rest & -rest ? bit : 0;
    return ranks;
  }

  unsigned number_ = 0;
  unsigned groups_ = 1;
};

template <unsigned Size, class Parent = void>
struct thread_block_tile : coalesced_group {
  static_assert(Size <= 32, "the simulator has no tiles of more than 32 threads");

  explicit thread_block_tile(const coalesced_group& lanes) : coalesced_group(lanes) {}
  template <class Other>
  thread_block_tile(const thread_block_tile<Size, Other>& other) : coalesced_group(other) {}

  static constexpr unsigned size() { return Size; }
  static constexpr unsigned num_threads() { return Size; }

  template <class T>
  T shfl_xor(T value, unsigned bits, RADDLE_SITE) const {
    return take(value, thread_rank() ^ bits, site);
  }
};

struct grid_group {
  static unsigned long long block_rank() {
    return (1ULL * blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static unsigned long long num_blocks() { return 1ULL * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long thread_rank() {
    return block_rank() * thread_block().size() + thread_block().thread_rank();
  }
  static unsigned long long size() { return num_blocks() * thread_block().size(); }
  static unsigned long long num_threads() { return size(); }
  static void sync(RADDLE_SITE) {
    raddle_stop("grid_group::sync()", "needs a cooperative launch, which Kernel lacks", site);
  }
};

template <unsigned MostThreads = 1024>
struct block_tile_memory {};

inline grid_group this_grid() { return {}; }
inline thread_block this_thread_block() { return {}; }
template <unsigned MostThreads>
thread_block this_thread_block(block_tile_memory<MostThreads>& /*scratch*/) {
  return {};
}
inline coalesced_group coalesced_threads(RADDLE_SITE) { return coalesced_group(__activemask(site)); }

inline coalesced_group tiled_partition(const thread_group& parent, unsigned size, RADDLE_SITE) {
  if (__popc(size) != 1 || size > 32)
    raddle_stop("tiled_partition", "has a size that is not 1, 2, 4, 8, 16 or 32", site);
  return coalesced_group::part_of(parent, size);
}
template <unsigned Size>
thread_block_tile<Size> tiled_partition(const thread_group& parent, RADDLE_SITE) {
  return thread_block_tile<Size>(tiled_partition(parent, Size, site));
}

template <class Group>
void sync(const Group& group, RADDLE_SITE) {
  group.sync(site);
}

#define RADDLE_FUNCTOR(intrinsic, name, joined)     \
  template <class T>                                \
  struct name {                                     \
    T operator()(T a, T b) const { return joined; } \
  };
RADDLE_REDUCTIONS(RADDLE_FUNCTOR)
#undef RADDLE_FUNCTOR

template <class T, class Join = plus<T>>
T inclusive_scan(const coalesced_group& group, T value, Join join = {}, RADDLE_SITE) {
  for (unsigned step = 1; step < group.size(); step *= 2) {
    const T before = group.shfl_up(value, step, site);
    if (group.thread_rank() >= step) value = join(before, value);
  }
  return value;
}

template <class T, class Join = plus<T>>
T exclusive_scan(const coalesced_group& group, T value, Join join = {}, RADDLE_SITE) {
  const T before = group.shfl_up(inclusive_scan(group, value, join, site), 1, site);
  return group.thread_rank() == 0 ? T() : before;
}

template <class T, class Join>
T reduce(const coalesced_group& group, T value, Join join, RADDLE_SITE) {
  return group.shfl(inclusive_scan(group, value, join, site), group.size() - 1, site);
}

template <unsigned Size, class Parent, class T, class Join>
T reduce(const thread_block_tile<Size, Parent>& tile, T value, Join join, RADDLE_SITE) {
  for (unsigned step = Size / 2; step > 0; step /= 2) value = join(value, tile.shfl_xor(value, step, site));
  return value;
}

}  // namespace cooperative_groups
