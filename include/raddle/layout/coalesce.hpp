// Writing a layout with as few leaves as its function allows.
#pragma once

#include "raddle/layout/core.hpp"

namespace raddle::detail::layout {
namespace impl {

// A flat list of leaves in its plainest spelling: 1:0 for none, no parentheses around one.
RADDLE_LAYOUT_FN constexpr Layout unwrap(const Layout& flat) {
  if (flat.leaf_count() == 0) return {1, 0};
  return flat.leaf_count() == 1 ? Layout(flat.extent(0), flat.stride(0)) : flat;
}

// Coalesces, and with `keep_overhang` also keeps the function's values past its size. Those come from the last leaf,
// which must then survive even at extent 1.
RADDLE_LAYOUT_FN constexpr Layout merge_leaves(const Layout& l, bool keep_overhang) {
  Layout result;
  Int extent = 1;
  Int stride = 0;
  for (int i = 0; i < l.leaf_count(); ++i) {
    if (l.extent(i) == 1 && !(keep_overhang && i + 1 == l.leaf_count())) continue;
    // Tested by division, because extent * stride may overflow in a valid layout.
    if (l.stride(i) % extent == 0 && l.stride(i) / extent == stride) {
      extent *= l.extent(i);
      continue;
    }
    if (extent > 1) result.append(extent, stride);
    extent = l.extent(i);
    stride = l.stride(i);
  }
  if (result.leaf_count() == 0) return {extent, stride};
  result.append(extent, stride);
  return result;
}

}  // namespace impl

// The same function of the index, flat, with no leaf of extent 1 and no leaf that merely continues the one before.
RADDLE_LAYOUT_FN constexpr Layout coalesce(const Layout& l) { return impl::merge_leaves(l, false); }

// Coalesces under each integer of `profile`, whose values do not matter: tuple(1, 1) keeps a matrix a matrix.
RADDLE_LAYOUT_FN constexpr Layout coalesce(const Layout& l, const IntTuple& profile) {
  if (profile.is_integer()) return coalesce(l);
  if (profile.rank() > rank(l)) {
    refuse("coalesce: the profile's rank ({}) must not exceed the layout's ({})", profile.rank(), rank(l));
  }
  Layout result;
  for (int i = 0; i < rank(l); ++i)
    result.append(i < profile.rank() ? coalesce(l.mode(i), profile.mode(i)) : l.mode(i));
  return result;
}

// Coalesces after dropping the broadcast leaves (stride 0).
RADDLE_LAYOUT_FN constexpr Layout filter(const Layout& l) {
  IntTuple shape = l.shape();
  for (int i = 0; i < l.leaf_count(); ++i) {
    if (l.stride(i) == 0) shape.set_leaf(i, 1);
  }
  return coalesce(Layout(shape, l.stride()));
}

}  // namespace raddle::detail::layout
