// Regrouping and reordering a layout's modes. No extent or stride changes.
#pragma once

#include "raddle/layout/core.hpp"

namespace raddle::detail::layout {

RADDLE_LAYOUT_FN constexpr Layout flatten(const Layout& l) { return {flatten(l.shape()), flatten(l.stride())}; }

// The top-level modes named in `indices`, in that order.
RADDLE_LAYOUT_FN constexpr Layout select(const Layout& l, const IntTuple& indices) {
  if (indices.depth() > 1) refuse("select: the modes must be a flat list, not one nested {} deep", indices.depth());
  Layout result;
  for (int i = 0; i < indices.leaf_count(); ++i) result.append(l.mode(indices.leaf(i)));
  return result;
}

// Modes [begin, end).
RADDLE_LAYOUT_FN constexpr Layout take(const Layout& l, Int begin, Int end) {
  if (begin < 0 || begin >= end || end > rank(l)) {
    refuse("modes: the range [{}, {}) must be non-empty and lie within rank {}", begin, end, rank(l));
  }
  Layout result;
  for (Int i = begin; i < end; ++i) result.append(l.mode(i));
  return result;
}

// Nests modes [begin, end) into one.
RADDLE_LAYOUT_FN constexpr Layout group(const Layout& l, Int begin, Int end) {
  const Layout grouped = take(l, begin, end);
  Layout result;
  for (int i = 0; i < rank(l); ++i) {
    if (i == begin) result.append(grouped);
    if (i < begin || i >= end) result.append(l.mode(i));
  }
  return result;
}

RADDLE_LAYOUT_FN constexpr Layout append(const Layout& l, const Layout& last) {
  Layout result = l;
  result.append(last);
  return result;
}

RADDLE_LAYOUT_FN constexpr Layout prepend(const Layout& l, const Layout& first) {
  Layout result = concat(first);
  for (int i = 0; i < rank(l); ++i) result.append(l.mode(i));
  return result;
}

RADDLE_LAYOUT_FN constexpr Layout replace(const Layout& l, Int index, const Layout& item) {
  if (index < 0 || index >= rank(l)) refuse("replace: mode {} is out of range for rank {}", index, rank(l));
  Layout result;
  for (int i = 0; i < rank(l); ++i) result.append(i == index ? item : l.mode(i));
  return result;
}

// (a0,a1,...) and (b0,b1,...) give ((a0,b0),(a1,b1),...).
RADDLE_LAYOUT_FN constexpr Layout zip(const Layout& a, const Layout& b) {
  if (rank(a) != rank(b)) refuse("zip: the ranks ({} and {}) must be equal", rank(a), rank(b));
  Layout result;
  for (int i = 0; i < rank(a); ++i) result.append(concat(a.mode(i), b.mode(i)));
  return result;
}

}  // namespace raddle::detail::layout
