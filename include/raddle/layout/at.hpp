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

RADDLE_LAYOUT_FN constexpr bool has_negative_stride(const Layout& l) {
  bool found = false;
  for (int i = 0; i < l.leaf_count(); ++i) found = found || l.stride(i) < 0;
  return found;
}

inline constexpr int kWholeLayout = -1;

template <const auto& L, int Mode>
struct StaticMode {
  static constexpr Layout kLeaves = merge_leaves(Mode == kWholeLayout ? plain(L) : plain(L).mode(Mode), true);

  template <int Leaf = 0>
  RADDLE_LAYOUT_INLINE static constexpr unsigned offset(unsigned index) {
    constexpr auto kStride = static_cast<unsigned>(kLeaves.stride(Leaf));
    if constexpr (Leaf + 1 == kLeaves.leaf_count()) {
      return index * kStride;
    } else {
      constexpr auto kExtent = static_cast<unsigned>(kLeaves.extent(Leaf));
      return index % kExtent * kStride + offset<Leaf + 1>(index / kExtent);
    }
  }
};

template <const auto& L, int Mode, class... Rest>
RADDLE_LAYOUT_INLINE constexpr unsigned sum_modes(unsigned index, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return StaticMode<L, Mode>::offset(index);
  } else {
    return StaticMode<L, Mode>::offset(index) + sum_modes<L, Mode + 1>(rest...);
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
  static_assert(!impl::has_negative_stride(impl::plain(L)), "at: strides must not be negative");

  // Swizzle::operator() again, because g++ -O1 and NVRTC fold plain constants more surely than a struct's members.
  constexpr int kShift = impl::swizzle_of(L).shift;
  constexpr auto kLower = static_cast<unsigned>(((Int{1} << impl::swizzle_of(L).bits) - 1) << impl::swizzle_of(L).base);
  const unsigned offset = impl::sum_modes < L,
                 kCount == 1 ? impl::kWholeLayout : 0 > (static_cast<unsigned>(indices)...);
  if constexpr (kLower == 0 || magnitude(kShift) > 31) {
    return static_cast<int>(offset);
  } else if constexpr (kShift > 0) {
    return static_cast<int>(offset ^ ((offset >> kShift) & kLower));
  } else {
    return static_cast<int>(offset ^ ((offset & kLower) << -kShift));
  }
}

}  // namespace raddle::detail::layout
