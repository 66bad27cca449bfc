// at<L>(i, j): a static layout evaluated at run-time coordinates, for a kernel's inner loops.
//
// L(i, j) walks L's leaves in memory with checked 64-bit arithmetic. Here the walk happens during compilation, and
// what is left is unsigned 32-bit arithmetic on constants.
#pragma once

#include "raddle/layout/swizzle.hpp"

namespace raddle::detail::layout {
namespace impl {

RADDLE_LAYOUT_FN constexpr const Layout& plain(const Layout& l) { return l; }
RADDLE_LAYOUT_FN constexpr const Layout& plain(const SwizzledLayout& l) { return l.layout; }
RADDLE_LAYOUT_FN constexpr Swizzle swizzle_of(const Layout& /*l*/) { return {}; }
RADDLE_LAYOUT_FN constexpr Swizzle swizzle_of(const SwizzledLayout& l) { return l.swizzle; }
RADDLE_LAYOUT_FN constexpr Int offset_of(const Layout& /*l*/) { return 0; }
RADDLE_LAYOUT_FN constexpr Int offset_of(const SwizzledLayout& l) { return l.offset; }

inline constexpr int kWholeLayout = -1;

struct Digit {
  unsigned extent;  // 0 for a mode's last leaf, which takes all that is left of the index
  unsigned stride;
};

// Coalesces anew for each leaf. Keeping the coalesced mode in a static constant would be quicker, but NVRTC writes
// every such constant into the binary, read or not.
RADDLE_LAYOUT_FN constexpr Digit digit(const Layout& l, int mode, int leaf) {
  const Layout leaves = merge_leaves(mode == kWholeLayout ? l : l.mode(mode), true);
  const Int extent = leaf + 1 < leaves.leaf_count() ? leaves.extent(leaf) : 0;
  return {static_cast<unsigned>(extent), static_cast<unsigned>(leaves.stride(leaf))};
}

template <const auto& L, int Mode, int Leaf = 0>
RADDLE_LAYOUT_INLINE constexpr unsigned sum_leaves(unsigned index) {
  constexpr Digit kDigit = digit(plain(L), Mode, Leaf);
  if constexpr (kDigit.extent == 0) {
    return index * kDigit.stride;
  } else {
    return index % kDigit.extent * kDigit.stride + sum_leaves<L, Mode, Leaf + 1>(index / kDigit.extent);
  }
}

template <const auto& L, int Mode, class... Rest>
RADDLE_LAYOUT_INLINE constexpr unsigned sum_modes(unsigned index, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return sum_leaves<L, Mode>(index);
  } else {
    return sum_leaves<L, Mode>(index) + sum_modes<L, Mode + 1>(rest...);
  }
}

}  // namespace impl

// L names a static constexpr Layout or SwizzledLayout. Takes one index, or one for each top-level mode; they must not
// be negative, and nothing is checked at run time.
template <const auto& L, class... Indices>
RADDLE_LAYOUT_INLINE constexpr int at(Indices... indices) {
  constexpr int kCount = sizeof...(Indices);
  static_assert(kCount == 1 || kCount == rank(L), "at: give one index, or one for each top-level mode");
  static_assert(cosize(L) <= 0x7fffffff && size(L) <= 0x7fffffff, "at: the size and the cosize must fit in 31 bits");
  static_assert(impl::offset_of(L) == 0, "at: the layout must have no offset");
  static_assert(!has_negative_stride(impl::plain(L)), "at: strides must not be negative");

  // Swizzle::operator() again, in 32 bits and on plain constants, so that L is never read at run time.
  constexpr int kShift = impl::swizzle_of(L).shift;
  constexpr auto kLower = static_cast<unsigned>(((Int{1} << impl::swizzle_of(L).bits) - 1) << impl::swizzle_of(L).base);
  constexpr int kFirstMode = kCount == 1 ? impl::kWholeLayout : 0;
  const unsigned offset = impl::sum_modes<L, kFirstMode>(static_cast<unsigned>(indices)...);
  if constexpr (kLower == 0 || magnitude(kShift) > 31) {
    return static_cast<int>(offset);
  } else if constexpr (kShift > 0) {
    return static_cast<int>(offset ^ ((offset >> kShift) & kLower));
  } else {
    return static_cast<int>(offset ^ ((offset & kLower) << -kShift));
  }
}

}  // namespace raddle::detail::layout
