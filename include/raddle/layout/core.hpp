// Layout: a shape and a stride, nested alike, read as a function from coordinates to offsets.
#pragma once

#include "raddle/layout/int_tuple.hpp"

namespace raddle::detail::layout {

// Every extent is positive, and the size and the cosize fit in 64 bits: the algebra relies on both.
class Layout {
 public:
  // The layout of no modes, to append to.
  constexpr Layout() = default;

  RADDLE_LAYOUT_FN constexpr Layout(const IntTuple& shape, const IntTuple& stride) : shape_(shape), stride_(stride) {
    if (!congruent(shape, stride)) {
      refuse("make_layout: the shape ({} integers) and the stride ({} integers) must be nested alike",
             shape.leaf_count(), stride.leaf_count());
    }
    for (int i = 0; i < shape.leaf_count(); ++i) admit(shape.leaf(i), stride.leaf(i));
  }

  RADDLE_LAYOUT_FN constexpr const IntTuple& shape() const { return shape_; }
  RADDLE_LAYOUT_FN constexpr const IntTuple& stride() const { return stride_; }
  RADDLE_LAYOUT_FN constexpr int leaf_count() const { return shape_.leaf_count(); }
  RADDLE_LAYOUT_FN constexpr Int extent(int leaf) const { return shape_.leaf(leaf); }
  RADDLE_LAYOUT_FN constexpr Int stride(int leaf) const { return stride_.leaf(leaf); }
  RADDLE_LAYOUT_FN constexpr Layout mode(Int index) const { return {shape_.mode(index), stride_.mode(index)}; }

  // Adds a last top-level mode.
  RADDLE_LAYOUT_FN constexpr void append(const Layout& item) {
    for (int i = 0, added = item.leaf_count(); i < added; ++i) admit(item.extent(i), item.stride(i));
    shape_.append(item.shape_);
    stride_.append(item.stride_);
  }

  RADDLE_LAYOUT_FN constexpr void append(Int extent, Int stride) {
    admit(extent, stride);
    shape_.append(extent);
    stride_.append(stride);
  }

  // An index is split over the leaves, leftmost fastest. The last leaf takes all that is left, so an index past the
  // size carries on along it: that is what lets a tile overhang the edge of a matrix.
  RADDLE_LAYOUT_FN constexpr Int operator()(Int index) const {
    if (index < 0) refuse("layout: the coordinate {} must not be negative", index);
    Int offset = 0;
    for (int i = 0; i < leaf_count(); ++i) {
      offset = checked_add(offset, checked_mul(i + 1 < leaf_count() ? index % extent(i) : index, stride(i)));
      index /= extent(i);
    }
    return offset;
  }

  // A coordinate follows the shape's nesting, and may stop short of it with an index into a whole mode.
  RADDLE_LAYOUT_FN constexpr Int operator()(const IntTuple& coordinate) const {
    if (coordinate.is_integer()) return (*this)(coordinate.leaf(0));
    if (coordinate.rank() != shape_.rank()) {
      refuse("layout: the coordinate's rank ({}) must equal the shape's ({})", coordinate.rank(), shape_.rank());
    }
    Int offset = 0;
    for (int i = 0; i < shape_.rank(); ++i) offset = checked_add(offset, mode(i)(coordinate.mode(i)));
    return offset;
  }

  template <class First, class Second, class... Rest>
  RADDLE_LAYOUT_FN constexpr Int operator()(const First& first, const Second& second, const Rest&... rest) const {
    return (*this)(tuple(first, second, rest...));
  }

  // Equal as written. Two layouts are one function of the index when their coalesced forms are equal.
  RADDLE_LAYOUT_FN friend constexpr bool operator==(const Layout& a, const Layout& b) {
    return a.shape_ == b.shape_ && a.stride_ == b.stride_;
  }

  friend RADDLE_LAYOUT_FN constexpr Int size(const Layout& l);
  friend RADDLE_LAYOUT_FN constexpr Int cosize(const Layout& l);

 private:
  RADDLE_LAYOUT_FN constexpr void admit(Int extent, Int stride) {
    if (extent < 1) refuse("make_layout: the extent {} must be positive", extent);
    size_ = checked_mul(size_, extent);
    cosize_ = checked_add(cosize_, checked_mul(extent - 1, magnitude(stride)));
  }

  IntTuple shape_;
  IntTuple stride_;
  Int size_ = 1;
  Int cosize_ = 1;
};

// The number of coordinates.
RADDLE_LAYOUT_FN constexpr Int size(const Layout& l) { return l.size_; }
// The length of the span from the lowest offset to the highest.
RADDLE_LAYOUT_FN constexpr Int cosize(const Layout& l) { return l.cosize_; }
RADDLE_LAYOUT_FN constexpr int rank(const Layout& l) { return l.shape().rank(); }
RADDLE_LAYOUT_FN constexpr int depth(const Layout& l) { return l.shape().depth(); }

RADDLE_LAYOUT_FN constexpr bool has_negative_stride(const Layout& l) {
  bool found = false;
  for (int i = 0; i < l.leaf_count(); ++i) found = found || l.stride(i) < 0;
  return found;
}

RADDLE_LAYOUT_FN constexpr Layout make_layout(const IntTuple& shape, const IntTuple& stride) { return {shape, stride}; }

// Compact, with the leftmost leaf fastest (column-major).
RADDLE_LAYOUT_FN constexpr Layout make_layout(const IntTuple& shape) {
  IntTuple stride = shape;
  Int step = 1;
  for (int i = 0; i < shape.leaf_count(); ++i) {
    stride.set_leaf(i, step);
    step = checked_mul(step, shape.leaf(i));
  }
  return {shape, stride};
}

// Compact, with the top-level modes laid out by rising `order`: tuple(1, 0) makes a matrix row-major.
RADDLE_LAYOUT_FN constexpr Layout make_ordered_layout(const IntTuple& shape, const IntTuple& order) {
  const int modes = shape.rank();
  if (order.depth() > 1 || order.rank() != modes) {
    refuse("make_ordered_layout: the order must be one integer for each of the {} modes", modes);
  }
  if (shape.is_integer()) return make_layout(shape);
  Layout result;
  for (int i = 0; i < modes; ++i) {
    Int faster = 1;
    for (int j = 0; j < modes; ++j) {
      const bool precedes = order.leaf(j) < order.leaf(i) || (order.leaf(j) == order.leaf(i) && j < i);
      if (precedes) faster = checked_mul(faster, size(shape.mode(j)));
    }
    result.append(make_layout(tuple(faster, shape.mode(i))).mode(1));
  }
  return result;
}

// Each argument becomes one top-level mode.
template <class... Layouts>
RADDLE_LAYOUT_FN constexpr Layout concat(const Layouts&... layouts) {
  Layout result;
  (result.append(layouts), ...);
  return result;
}

}  // namespace raddle::detail::layout
