// What the lanes of a warp do together: barriers, shuffles, votes and reductions.
#pragma once

#include "kernels/lib/cuda/host/interface.cuh"

#define RADDLE_SITE ::raddle::detail::sim::Site site = ::raddle::detail::sim::Site::here()

inline constexpr int warpSize = raddle::detail::kWarpSize;

namespace raddle::detail::sim {

template <class T>
u64 to_bits(T value) {
  static_assert(sizeof(T) <= 8);
  return __builtin_bit_cast(Bits<sizeof(T)>, value);
}

template <class T>
T from_bits(u64 bits) {
  return __builtin_bit_cast(T, static_cast<Bits<sizeof(T)>>(bits));
}

inline u32 lane() { return static_cast<u32>(language.built_in(BuiltIn::lane).x); }

/// The lanes are in segments of `width`. One whose source lies in a later segment, or in none, keeps its own value.
template <class T>
T shuffle(Site site, const char* name, u32 mask, T value, u32 source, int width) {
  if (width < 1 || width > kWarpSize || (width & (width - 1)) != 0) {
    language.stop(site, name, "has a width that is not 1, 2, 4, 8, 16 or 32");
  }
  const u32 last = lane() | static_cast<u32>(width - 1);
  return from_bits<T>(
      language.exchange(site, name, Exchange::shuffle, mask, to_bits(value), source <= last ? source : lane()));
}

inline u32 ballot(Site site, const char* name, u32 mask, bool vote) {
  return static_cast<u32>(language.exchange(site, name, Exchange::ballot, mask, vote, 0));
}

template <class T, class Join>
T reduce(Site site, const char* name, u32 mask, T value, Join join) {
  u32 rest = ballot(site, name, mask, true);
  T total = shuffle(site, name, mask, value, __builtin_ctz(rest), kWarpSize);
  while ((rest &= rest - 1) != 0) total = join(total, shuffle(site, name, mask, value, __builtin_ctz(rest), kWarpSize));
  return total;
}

}  // namespace raddle::detail::sim

inline void __syncwarp(unsigned mask = ~0U, RADDLE_SITE) {
  using namespace raddle::detail::sim;
  language.exchange(site, "__syncwarp", Exchange::sync, mask, 0, 0);
}
inline unsigned __activemask(RADDLE_SITE) { return raddle::detail::sim::language.active_mask(site); }

#define RADDLE_SHUFFLE(name, source)                                                \
  template <class T>                                                                \
  T name(unsigned mask, T value, unsigned operand, int width = 32, RADDLE_SITE) {   \
    const unsigned lane = raddle::detail::sim::lane();                              \
    const unsigned place = lane & (width - 1);                                      \
    return raddle::detail::sim::shuffle(site, #name, mask, value, (source), width); \
  }
RADDLE_SHUFFLE(__shfl_sync, lane - place + (operand & (width - 1)))
RADDLE_SHUFFLE(__shfl_up_sync, operand % 32 <= place ? lane - operand % 32 : lane)
RADDLE_SHUFFLE(__shfl_down_sync, lane + operand % 32)
RADDLE_SHUFFLE(__shfl_xor_sync, lane ^ operand % 32)
#undef RADDLE_SHUFFLE

inline unsigned __ballot_sync(unsigned mask, int vote, RADDLE_SITE) {
  return raddle::detail::sim::ballot(site, "__ballot_sync", mask, vote != 0);
}
inline int __any_sync(unsigned mask, int vote, RADDLE_SITE) {
  return raddle::detail::sim::ballot(site, "__any_sync", mask, vote != 0) != 0;
}
inline int __all_sync(unsigned mask, int vote, RADDLE_SITE) {
  return raddle::detail::sim::ballot(site, "__all_sync", mask, vote == 0) == 0;
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value, RADDLE_SITE) {
  using namespace raddle::detail::sim;
  return static_cast<unsigned>(language.exchange(site, "__match_any_sync", Exchange::match, mask, to_bits(value), 0));
}
template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* are_equal, RADDLE_SITE) {
  *are_equal = __match_any_sync(mask, value, site) == __ballot_sync(mask, 1, site);
  return *are_equal ? mask : 0;
}

/// Each way to join `a` and `b` has an intrinsic, and a functor in <cooperative_groups.h>.
#define RADDLE_REDUCTIONS(X)                   \
  X(__reduce_add_sync, plus, a + b)            \
  X(__reduce_min_sync, less, b < a ? b : a)    \
  X(__reduce_max_sync, greater, a < b ? b : a) \
  X(__reduce_and_sync, bit_and, a& b)          \
  X(__reduce_or_sync, bit_or, a | b)           \
  X(__reduce_xor_sync, bit_xor, a ^ b)

#define RADDLE_REDUCE(name, functor, joined)                                                       \
  template <class T>                                                                               \
  T name(unsigned mask, T value, RADDLE_SITE) {                                                    \
    static_assert(sizeof(T) == 4 && T(0.5) == 0, #name " takes int or unsigned");                  \
    return raddle::detail::sim::reduce(site, #name, mask, value, [](T a, T b) { return joined; }); \
  }
RADDLE_REDUCTIONS(RADDLE_REDUCE)
#undef RADDLE_REDUCE
