// Converting between indices and coordinates, and fixing part of a coordinate.
#pragma once

#include "raddle/layout/core.hpp"

namespace raddle::detail::layout {

// Whether every coordinate of shape `a` is also one of shape `b`: `b` may only split `a`'s leaves further.
RADDLE_LAYOUT_FN constexpr bool compatible(const IntTuple& a, const IntTuple& b) {
  if (a.is_integer()) return a.leaf(0) == size(b);
  bool fits = !b.is_integer() && a.rank() == b.rank();
  for (int i = 0; fits && i < a.rank(); ++i) fits = compatible(a.mode(i), b.mode(i));
  return fits;
}

// The coordinate, nested like `shape`, at which `index` stands.
RADDLE_LAYOUT_FN constexpr IntTuple idx2crd(Int index, const IntTuple& shape) {
  const Int count = size(make_layout(shape));
  if (index < 0 || index >= count) refuse("idx2crd: the index {} is out of range for size {}", index, count);
  IntTuple coordinate = shape;
  for (int i = 0; i < shape.leaf_count(); ++i) {
    coordinate.set_leaf(i, index % shape.leaf(i));
    index /= shape.leaf(i);
  }
  return coordinate;
}

// In a coordinate given to slice(), keeps the whole mode. Not -1, which a bug could compute.
inline constexpr Int kAll = -kMaxInt - 1;

struct Slice {
  Layout layout;  // one top-level mode for each kAll, or 1:0 if there was none
  Int offset = 0;
};

namespace impl {

RADDLE_LAYOUT_FN constexpr void slice_into(Slice& result, const Layout& l, const IntTuple& coordinate) {
  if (!coordinate.is_integer()) {
    if (coordinate.rank() != rank(l)) {
      refuse("coordinate: its rank ({}) must equal the shape's ({})", coordinate.rank(), rank(l));
    }
    for (int i = 0; i < rank(l); ++i) slice_into(result, l.mode(i), coordinate.mode(i));
  } else if (const Int index = coordinate.leaf(0); index == kAll) {
    result.layout.append(l);
  } else {
    if (index < 0 || index >= size(l)) refuse("coordinate: {} is out of range for a mode of size {}", index, size(l));
    result.offset += l(index);
  }
}

}  // namespace impl

// slice(l, tuple(kAll, 3)) is column 3: l(i, 3) == result.offset + result.layout(i).
RADDLE_LAYOUT_FN constexpr Slice slice(const Layout& l, const IntTuple& coordinate) {
  Slice result;
  impl::slice_into(result, l, coordinate);
  if (result.layout.leaf_count() == 0) result.layout = Layout(1, 0);
  return result;
}

// The index at which `coordinate` stands in `shape`.
RADDLE_LAYOUT_FN constexpr Int crd2idx(const IntTuple& coordinate, const IntTuple& shape) {
  Slice point;
  impl::slice_into(point, make_layout(shape), coordinate);
  if (point.layout.leaf_count() != 0) refuse("crd2idx: the coordinate must not hold a wildcard");
  return point.offset;
}

}  // namespace raddle::detail::layout
