// Who a thread is, and what it does together with its warp or grid. Grids, clusters and blocks are one-dimensional.
#pragma once

#include "kernels/lib/base.cuh"

/// Opens a kernel's entry point, whose one argument is `params`.
#define RADDLE_KERNEL(name, Params, threads, blocks_per_sm) \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm) name(const __grid_constant__ Params params)

namespace raddle::detail::arch {

RADDLE_DEVICE int thread_index() {
  __builtin_assume(threadIdx.x < 1024);  // so that dividing it needs no care for signs
  return static_cast<int>(threadIdx.x);
}
RADDLE_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
RADDLE_DEVICE int block_count() { return static_cast<int>(gridDim.x); }

/// This block's place in its cluster: block_index() modulo the cluster's size.
RADDLE_DEVICE int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// The start of the block's shared memory, aligned for the widest swizzle.
RADDLE_DEVICE SharedAddress shared_base() {
  extern __shared__ __align__(1024) unsigned char shared_memory[];
  return static_cast<SharedAddress>(__cvta_generic_to_shared(shared_memory));
}

/// `value` as lane `lane` holds it. The whole warp calls this.
RADDLE_DEVICE int shuffle(int value, int lane) { return __shfl_sync(0xffffffffU, value, lane); }

/// Likewise, where only the low five bits of `bits` name the lane.
RADDLE_DEVICE int shuffle_by_low_bits(int value, u32 bits) { return shuffle(value, static_cast<int>(bits)); }

/// Likewise, where `lane` counts among each eight.
RADDLE_DEVICE int shuffle_in_eights(int value, int lane) { return __shfl_sync(0xffffffffU, value, lane, 8); }

/// Makes the compiler keep a value in registers, rather than work it out again for each use.
RADDLE_DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}
RADDLE_DEVICE i64 opaque(i64 value) {
  asm volatile("" : "+l"(value));
  return value;
}
template <class T>
RADDLE_DEVICE T* opaque(T* value) {
  asm volatile("" : "+l"(value));
  return value;
}

/// A bit for each lane that passed the same value. The whole warp calls this.
RADDLE_DEVICE u32 match_lanes(int value) { return __match_any_sync(0xffffffffU, value); }
/// Whether any lane passed true. The whole warp calls this.
RADDLE_DEVICE bool any_lane(bool vote) { return __any_sync(0xffffffffU, static_cast<int>(vote)) != 0; }
RADDLE_DEVICE int count_bits(u32 bits) { return __popc(bits); }

/// True in one lane, always the same. The whole warp calls this. ptxas then knows that a single thread runs the branch,
/// and keeps its values in uniform registers.
RADDLE_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// Move registers between warpgroups. The whole warpgroup calls these.
template <int Count>
RADDLE_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
RADDLE_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

/// A dependent launch starts while the kernel before it still runs. No thread may read or write global memory until it
/// has called this itself, or has synchronised with a thread that has.
RADDLE_DEVICE void wait_for_prior_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the next kernel in the stream start as far as its own wait_for_prior_grid().
RADDLE_DEVICE void release_next_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace raddle::detail::arch
