// The same memory, counted in wider or narrower elements.
#pragma once

#include "raddle/layout/inverse.hpp"

namespace raddle::detail::layout {

// Counts in elements `factor` times as wide. Each wide element must be made of whole, aligned narrow ones of `l`.
RADDLE_LAYOUT_FN constexpr Layout upcast(const Layout& l, Int factor) {
  if (factor < 1) refuse("upcast: the factor {} must be positive", factor);
  IntTuple shape = l.shape();
  IntTuple stride = l.stride();
  Layout inside;  // the part of `l` that moves within one wide element
  for (int i = 0; i < l.leaf_count(); ++i) {
    if (l.stride(i) % factor == 0 || (l.extent(i) == 1 && l.stride(i) != 1)) {
      stride.set_leaf(i, l.stride(i) / factor);
      continue;
    }
    if (l.stride(i) < 0 || factor % l.stride(i) != 0) {
      refuse("upcast: the stride {} must be a multiple or a positive divisor of the factor {}", l.stride(i), factor);
    }
    const Int absorbed = factor / l.stride(i) < l.extent(i) ? factor / l.stride(i) : l.extent(i);
    if (l.extent(i) % absorbed != 0) {
      refuse("upcast: the mode {}:{} must hold whole elements of width {}", l.extent(i), l.stride(i), factor);
    }
    inside.append(absorbed, l.stride(i));
    shape.set_leaf(i, l.extent(i) / absorbed);
    stride.set_leaf(i, 1);
  }
  if (size(inside) != factor || size(right_inverse(inside)) != factor) {
    refuse("upcast: the layout must reach each of {} consecutive offsets exactly once", factor);
  }
  return {shape, stride};
}

// Counts in elements `factor` times as narrow. The leaf of stride 1 grows; where there are several, the longest.
RADDLE_LAYOUT_FN constexpr Layout downcast(const Layout& l, Int factor) {
  if (factor < 1) refuse("downcast: the factor {} must be positive", factor);
  if (factor == 1) return l;
  int unit = -1;
  IntTuple stride = l.stride();
  for (int i = 0; i < l.leaf_count(); ++i) {
    if (l.stride(i) == 1 && (unit < 0 || l.extent(i) > l.extent(unit))) unit = i;
    stride.set_leaf(i, checked_mul(l.stride(i), factor));
  }
  if (unit < 0) refuse("downcast: the layout must have a mode of stride 1 to take the factor {}", factor);
  IntTuple shape = l.shape();
  shape.set_leaf(unit, checked_mul(l.extent(unit), factor));
  stride.set_leaf(unit, 1);
  return {shape, stride};
}

}  // namespace raddle::detail::layout
