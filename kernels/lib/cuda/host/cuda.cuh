// What the host compiler reads before a user's kernel: CUDA C++, in terms of the simulator.
#pragma once

// C++20's <math.h> would bring std::lerp into the global namespace, where many sources have a lerp of their own.
#include <cmath>
#define lerp fmaf
#include <math.h>
#undef lerp

#include <float.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels/lib/arch/host/host.cuh"
#include "kernels/lib/cuda/host/arithmetic.cuh"
#include "kernels/lib/cuda/host/atomics.cuh"
#include "kernels/lib/cuda/host/vectors.cuh"
#include "kernels/lib/cuda/host/warp.cuh"
#include "kernels/lib/cuda/signature.cuh"

// GCC does not instrument the arguments and results of a call, so a kernel inlines all that it calls.
#define __global__ __attribute__((flatten))
// Without `used`, an array that nothing writes would become a constant.
#define __shared__ __attribute__((used)) thread_local
#define __device__
#define __host__
#define __constant__
#define __managed__
#define __grid_constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __maxnreg__(registers)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define CUDART_VERSION 12000
#define __builtin_assume(condition) static_cast<void>(0)

// The macros below expand among the user's own, so all that they name starts with "raddle_".
#define RADDLE_BUILT_IN(Type, which)                        \
  inline Type raddle_##which() {                            \
    using namespace raddle::detail::sim;                    \
    const Index3 value = language.built_in(BuiltIn::which); \
    return {value.x, value.y, value.z};                     \
  }
RADDLE_BUILT_IN(uint3, thread_index)
RADDLE_BUILT_IN(uint3, block_index)
RADDLE_BUILT_IN(dim3, block_size)
RADDLE_BUILT_IN(dim3, grid_size)
#undef RADDLE_BUILT_IN
#define threadIdx raddle_thread_index()
#define blockIdx raddle_block_index()
#define blockDim raddle_block_size()
#define gridDim raddle_grid_size()

inline int raddle_barrier(int identity, bool vote, RADDLE_SITE) {
  return raddle::detail::sim::language.sync_threads(site, identity, vote);
}
#define __syncthreads() static_cast<void>(raddle_barrier(__COUNTER__, false))
#define __syncthreads_count(vote) raddle_barrier(__COUNTER__, (vote) != 0)
#define __syncthreads_or(vote) static_cast<int>(raddle_barrier(__COUNTER__, (vote) != 0) != 0)
#define __syncthreads_and(vote) static_cast<int>(raddle_barrier(__COUNTER__, (vote) == 0) == 0)

inline void raddle_stop(const char* what, const char* did, RADDLE_SITE) {
  raddle::detail::sim::language.stop(site, what, did);
}
#undef __trap
#define __trap() raddle_stop("__trap()", "stops the kernel")
#define assert(...) ((__VA_ARGS__) ? static_cast<void>(0) : raddle_stop("assert(" #__VA_ARGS__ ")", "fails"))

constexpr void raddle_note_return() {
  if (!__builtin_is_constant_evaluated()) raddle::detail::sim::language.returns();
}

/// It has no definition, so the linker names each line of inline PTX that the kernel can reach.
template <int Line>
void raddle_inline_ptx();

template <class T>
constexpr int raddle_alignment() {
  return alignof(T);
}
template <int Bytes>
constexpr int raddle_alignment() {
  return Bytes;
}

// These take the place of `__CUDACC__`, `alignas`, `asm volatile` and `return;` in the user's text.
#define RADDLE_CUDACC 1
#define RADDLE_ALIGNAS(...) __align__((raddle_alignment<__VA_ARGS__>()))
#define RADDLE_DROP(...)
#define RADDLE_ASM raddle_inline_ptx<__LINE__>() RADDLE_DROP
#define RADDLE_EMPTY_ASM static_cast<void>(0) RADDLE_DROP
#define RADDLE_RETURN()   \
  {                       \
    raddle_note_return(); \
    return;               \
  }

inline unsigned long __cvta_generic_to_shared(const void* address) {
  using namespace raddle::detail::sim;
  return kSharedBase + static_cast<unsigned long>(static_cast<const char*>(address) - language.shared_memory());
}
inline void* __cvta_shared_to_generic(unsigned long address) {
  using namespace raddle::detail::sim;
  return language.shared_memory() + (address - kSharedBase);
}
// What kernels use of <math_constants.h>.
#define CUDART_INF_F INFINITY
#define CUDART_NAN_F NAN
#define CUDART_PI_F 3.141592654F

inline void __nanosleep(unsigned /*nanoseconds*/) {}
inline long long clock64() { return clock(); }

// The linker defines these.
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];
extern "C" __attribute__((visibility("hidden"))) void* __dso_handle;  // the first of the writable data

namespace raddle::detail::sim {

template <auto Kernel>
struct Entry;

template <class... Parameters, void (*Kernel)(Parameters...)>
struct Entry<Kernel> {
  static constexpr int kCodes[]{kParameter<Parameters>.code()..., 0};

  template <int... Indices>
  static void call([[maybe_unused]] const char* bytes, Constants<Indices...> /*indices*/) {
    Kernel(*reinterpret_cast<const Parameters*>(bytes + Indices * kParameterBytes)...);
  }

  static constexpr UserEntry get() {
    return {&arch::hardware,
            &language,
            [](const void* bytes) { call(static_cast<const char*>(bytes), Between<0, sizeof...(Parameters)>{}); },
            kCodes,
            sizeof...(Parameters),
            __ehdr_start,
            &__dso_handle,
            _end};
  }
};

}  // namespace raddle::detail::sim

using raddle_user_entry = raddle::detail::sim::UserEntry;
template <auto Kernel>
inline constexpr raddle_user_entry raddle_entry_of = raddle::detail::sim::Entry<Kernel>::get();
