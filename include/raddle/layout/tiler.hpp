// Tiler: the right-hand side of a composition, divide or product, applied whole or mode by mode.
#pragma once

#include "raddle/layout/core.hpp"

namespace raddle::detail::layout {

class Tiler {
 public:
  // No modes, to append to.
  constexpr Tiler() = default;

  // NOLINTBEGIN(google-explicit-constructor): each of these is a tiler.
  // A layout applies to the whole of the left-hand side, and n stands for n:1.
  RADDLE_LAYOUT_FN constexpr Tiler(const Layout& whole) : layout_(whole), profile_(1) {}
  RADDLE_LAYOUT_FN constexpr Tiler(Int extent) : layout_(extent, 1), profile_(1) {}
  // A shape applies mode by mode: tuple(8, 4) is by_mode(8, 4).
  RADDLE_LAYOUT_FN constexpr Tiler(const IntTuple& shape) : profile_(shape) {
    for (int i = 0; i < shape.leaf_count(); ++i) profile_.set_leaf(i, 1);
    layout_ = Layout(shape, profile_);
  }
  // NOLINTEND(google-explicit-constructor)

  RADDLE_LAYOUT_FN constexpr bool is_whole() const { return profile_.is_integer(); }
  RADDLE_LAYOUT_FN constexpr const Layout& layout() const { return layout_; }
  RADDLE_LAYOUT_FN constexpr int rank() const { return profile_.rank(); }

  RADDLE_LAYOUT_FN constexpr Tiler mode(Int index) const {
    Tiler result = *this;
    result.profile_ = profile_.mode(index);
    if (!is_whole()) result.layout_ = layout_.mode(index);
    return result;
  }

  RADDLE_LAYOUT_FN constexpr void append(const Tiler& item) {
    if (is_whole()) layout_ = concat(layout_);
    layout_.append(item.layout_);
    profile_.append(item.profile_);
  }

 private:
  Layout layout_;
  IntTuple profile_;  // the outer part of layout_'s nesting: each integer stands for one layout applied whole
};

// Applies argument i (a layout, an extent or a tiler) to mode i. Further modes are left as they are.
template <class... Tilers>
RADDLE_LAYOUT_FN constexpr Tiler by_mode(const Tilers&... tilers) {
  Tiler result;
  (result.append(Tiler(tilers)), ...);
  return result;
}

namespace impl {

// Replaces each part of `l` that `tiler` addresses by Operation(part, its layout in the tiler).
template <Layout (*Operation)(const Layout&, const Layout&)>
RADDLE_LAYOUT_FN constexpr Layout apply_tiler(const Layout& l, const Tiler& tiler) {
  if (tiler.is_whole()) return Operation(l, tiler.layout());
  if (tiler.rank() > rank(l)) refuse("tiler: its rank ({}) must not exceed the layout's ({})", tiler.rank(), rank(l));
  Layout result;
  for (int i = 0; i < rank(l); ++i) {
    result.append(i < tiler.rank() ? apply_tiler<Operation>(l.mode(i), tiler.mode(i)) : l.mode(i));
  }
  return result;
}

}  // namespace impl
}  // namespace raddle::detail::layout
