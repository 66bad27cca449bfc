// Atomic operations and memory fences. Their scopes are all treated as the GPU.
#pragma once

#include "kernels/lib/cuda/host/vectors.cuh"
#include "kernels/lib/cuda/host/warp.cuh"

namespace raddle::detail::sim {

template <class T, class Update>
T update_atomically(Site site, const char* name, T* address, Update update) {
  const T old = from_bits<T>(language.begin_atomic(site, name, address, sizeof(T)));
  language.end_atomic(address, sizeof(T), to_bits<T>(update(old)));
  return old;
}

}  // namespace raddle::detail::sim

// These are no templates, so that the operand converts as it does in CUDA.
#define RADDLE_ATOMIC_NAMED(name, T, updated)                                                                 \
  inline T name(T* address, T value, RADDLE_SITE) {                                                           \
    return raddle::detail::sim::update_atomically(site, #name, address, [=](T old) -> T { return updated; }); \
  }
#define RADDLE_ATOMIC(name, T, updated)         \
  RADDLE_ATOMIC_NAMED(name, T, updated)         \
  RADDLE_ATOMIC_NAMED(name##_block, T, updated) \
  RADDLE_ATOMIC_NAMED(name##_system, T, updated)
#define RADDLE_COMPARE_SWAP(name, T)                                                                     \
  inline T name(T* address, T expected, T value, RADDLE_SITE) {                                          \
    return raddle::detail::sim::update_atomically(site, #name, address,                                  \
                                                  [=](T old) { return old == expected ? value : old; }); \
  }
#define RADDLE_INTEGER_ATOMICS(T)                        \
  RADDLE_ATOMIC(atomicAdd, T, old + value)               \
  RADDLE_ATOMIC(atomicSub, T, old - value)               \
  RADDLE_ATOMIC(atomicExch, T, value)                    \
  RADDLE_ATOMIC(atomicMin, T, value < old ? value : old) \
  RADDLE_ATOMIC(atomicMax, T, old < value ? value : old) \
  RADDLE_ATOMIC(atomicAnd, T, old& value)                \
  RADDLE_ATOMIC(atomicOr, T, old | value)                \
  RADDLE_ATOMIC(atomicXor, T, old ^ value)               \
  RADDLE_COMPARE_SWAP(atomicCAS, T)                      \
  RADDLE_COMPARE_SWAP(atomicCAS_block, T)                \
  RADDLE_COMPARE_SWAP(atomicCAS_system, T)

RADDLE_INTEGER_ATOMICS(int)
RADDLE_INTEGER_ATOMICS(unsigned)
RADDLE_INTEGER_ATOMICS(unsigned long long)
RADDLE_COMPARE_SWAP(atomicCAS, unsigned short)
RADDLE_ATOMIC(atomicMin, long long, value < old ? value : old)
RADDLE_ATOMIC(atomicMax, long long, old < value ? value : old)
RADDLE_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
RADDLE_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
RADDLE_ATOMIC(atomicAdd, float, old + value)
RADDLE_ATOMIC(atomicAdd, double, old + value)
RADDLE_ATOMIC(atomicExch, float, value)
#undef RADDLE_INTEGER_ATOMICS
#undef RADDLE_COMPARE_SWAP

// Each element of a vector is added atomically by itself.
inline float2 atomicAdd(float2* address, float2 value, RADDLE_SITE) {
  return {atomicAdd(&address->x, value.x, site), atomicAdd(&address->y, value.y, site)};
}
inline float4 atomicAdd(float4* address, float4 value, RADDLE_SITE) {
  return {atomicAdd(&address->x, value.x, site), atomicAdd(&address->y, value.y, site),
          atomicAdd(&address->z, value.z, site), atomicAdd(&address->w, value.w, site)};
}

inline void __threadfence() { raddle::detail::sim::language.fence(); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
