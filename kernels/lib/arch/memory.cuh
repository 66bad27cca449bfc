// Loads, stores and atomics. Kernels touch memory through these alone, which is what lets the simulator check them.
#pragma once

#include "kernels/lib/base.cuh"

namespace raddle::detail::arch {

/// T is a scalar or a Vector of up to 16 bytes, and every address is a multiple of its size.
template <class T>
RADDLE_DEVICE T load_global(const T* address) {
  __builtin_assume(__isGlobal(address));
  return *address;
}

template <class T>
RADDLE_DEVICE void store_global(T* address, T value) {
  __builtin_assume(__isGlobal(address));
  *address = value;
}

/// 16 bytes straight from L2, for data that another block of this grid wrote: L1 is not coherent.
RADDLE_DEVICE Vector<float, 4> load_global_coherent(const Vector<float, 4>* address) {
  const float4 frag = __ldcg(reinterpret_cast<const float4*>(address));
  return {frag.x, frag.y, frag.z, frag.w};
}
RADDLE_DEVICE Vector<int, 4> load_global_coherent(const Vector<int, 4>* address) {
  const int4 frag = __ldcg(reinterpret_cast<const int4*>(address));
  return {frag.x, frag.y, frag.z, frag.w};
}

template <class T>
RADDLE_DEVICE T load_shared(SharedAddress address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

template <class T>
RADDLE_DEVICE void store_shared(SharedAddress address, T value) {
  *static_cast<T*>(__cvta_shared_to_generic(address)) = value;
}

/// 16 bytes from the same address in the shared memory of block `rank` of the cluster.
template <class T>
RADDLE_DEVICE T load_shared_at(SharedAddress address, int rank) {
  Vector<u32, 4> words;
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %4, %5;"
      " ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [remote]; }"
      : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
      : "r"(address), "r"(rank)
      : "memory");
  return bit_cast<T>(words);
}

/// Writes 32 bytes to the shared memory of block `rank` of the cluster, and arrives on its `barrier`. Whoever waits on
/// that barrier sees them.
RADDLE_DEVICE void send_to_block(SharedAddress target, Vector<u32, 4> low, Vector<u32, 4> high, SharedAddress barrier,
                                 int rank) {
  asm volatile(
      "{ .reg .b32 to, bar; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 bar, %1, %2;"
      " mbarrier.arrive.expect_tx.shared::cluster.b64 _, [bar], 32;"
      " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [bar];"
      " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to + 16], {%7, %8, %9, %10}, [bar]; }" ::"r"(
          target),
      "r"(barrier), "r"(rank), "r"(low[0]), "r"(low[1]), "r"(low[2]), "r"(low[3]), "r"(high[0]), "r"(high[1]),
      "r"(high[2]), "r"(high[3])
      : "memory");
}

/// Relaxed atomics over the GPU. Both return the value that was there.
RADDLE_DEVICE u64 atomic_add(u64* address, u64 value) {
  u64 old;
  asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(address), "l"(value) : "memory");
  return old;
}
RADDLE_DEVICE u64 atomic_compare_swap(u64* address, u64 expected, u64 desired) {
  u64 old;
  asm volatile("atom.relaxed.gpu.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(old)
               : "l"(address), "l"(expected), "l"(desired)
               : "memory");
  return old;
}

RADDLE_DEVICE void atomic_max(u32* address, u32 value) {
  asm volatile("red.relaxed.gpu.global.max.u32 [%0], %1;" ::"l"(address), "r"(value) : "memory");
}

/// Adds, after the writes of this thread, and of those that met it at a barrier, are visible to the GPU.
RADDLE_DEVICE void atomic_add_release(u64* address, u64 value) {
  asm volatile("red.release.gpu.global.add.u64 [%0], %1;" ::"l"(address), "l"(value) : "memory");
}

/// Two counters that belong to the kernel itself, and so to all of its launches at once. They order nothing.
RADDLE_DEVICE u32* own_counter(u32 which) {
  static u32 lines[2][32];
  return lines[which];
}
RADDLE_DEVICE void clear_own_counter(u32 which) {
  asm volatile("st.relaxed.gpu.global.u32 [%0], 0;" ::"l"(own_counter(which)) : "memory");
}
RADDLE_DEVICE void raise_own_counter(u32 which) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], 1;" ::"l"(own_counter(which)) : "memory");
}
RADDLE_DEVICE u32 read_own_counter(u32 which) {
  u32 value;
  asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(own_counter(which)) : "memory");
  return value;
}

/// Spins until the word equals `value`, and then sees all that was released into it.
RADDLE_DEVICE void wait_until_equal(const u64* address, u64 value) {
  u64 seen;
  do {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(address) : "memory");
  } while (seen != value);
}

/// cp.async: fills 16 bytes of shared memory with the first `bytes` of `source` and then zeros. With `bytes` of 0 it
/// reads nothing, whatever the pointer.
RADDLE_DEVICE void copy_async(SharedAddress target, const void* source, int bytes) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(target), "l"(source), "r"(bytes)
               : "memory");
}

/// Likewise all 16 bytes, or zeros unless `wanted`, in fewer instructions.
RADDLE_DEVICE void copy_chunk_async(SharedAddress target, const void* source, bool wanted) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p; }" ::"r"(target),
               "l"(source), "r"(static_cast<u32>(wanted))
               : "memory");
}

/// Likewise 4 or 8 bytes.
template <int Bytes = 4>
RADDLE_DEVICE void copy_word_async(SharedAddress target, const void* source, bool wanted) {
  asm volatile("{ .reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, p; }" ::"r"(target),
               "l"(source), "r"(static_cast<u32>(wanted)), "n"(Bytes)
               : "memory");
}

/// Arrives on an mbarrier, in the background, once this thread's copies so far have landed.
RADDLE_DEVICE void arrive_after_copies(SharedAddress barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Likewise, and the arrival also publishes this thread's ordinary stores. That takes the barrier more steps.
RADDLE_DEVICE void arrive_after_copies_and_stores(SharedAddress barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0]; mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier)
               : "memory");
}

/// Closes this thread's group of copies, which may be empty.
RADDLE_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's newest groups are unfinished.
template <int Pending>
RADDLE_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

template <bool Transpose>
struct MatrixOrder {
  static constexpr char kText[] = ".trans.shared.b16";
};
template <>
struct MatrixOrder<false> {
  static constexpr char kText[] = ".shared.b16";
};

/// ldmatrix: the warp loads four 8x8 matrices of 16-bit elements. Lane 8 i + r gives the address of row r of matrix i,
/// and lane l receives in word i the elements 2 (l % 4) and the next of row l / 4 (of column l / 4, with Transpose).
template <bool Transpose>
RADDLE_DEVICE Vector<u32, 4> load_matrices(SharedAddress row) {
  Vector<u32, 4> words;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4%5 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row), "C"(MatrixOrder<Transpose>::kText)
               : "memory");
  return words;
}

/// stmatrix: the inverse of load_matrices(), for 2 or 4 matrices. With 2, only the addresses of lanes 0 to 15 count.
template <bool Transpose, int Count>
RADDLE_DEVICE void store_matrices(SharedAddress row, Vector<u32, Count> words) {
  if constexpr (Count == 4) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4%5 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3]), "C"(MatrixOrder<Transpose>::kText)
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x2%3 [%0], {%1, %2};" ::"r"(row), "r"(words[0]), "r"(words[1]),
                 "C"(MatrixOrder<Transpose>::kText)
                 : "memory");
  }
}

}  // namespace raddle::detail::arch
