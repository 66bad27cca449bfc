// Divides cut a layout into tiles; products repeat a tile. Both give (within a tile, which tile), grouped four ways.
#pragma once

#include "raddle/layout/composition.hpp"
#include "raddle/layout/inverse.hpp"
#include "raddle/layout/modes.hpp"

namespace raddle::detail::layout {
namespace impl {

RADDLE_LAYOUT_FN constexpr Layout divide(const Layout& l, const Layout& tile) {
  return compose(l, concat(tile, complement(tile, size(l))));
}

// Where the copies of `tile` start, when `pattern` picks among the places at which one fits.
RADDLE_LAYOUT_FN constexpr Layout copies(const Layout& tile, const Layout& pattern) {
  return compose(complement(tile, checked_mul(size(tile), cosize(pattern))), pattern);
}

RADDLE_LAYOUT_FN constexpr Layout multiply(const Layout& tile, const Layout& pattern) {
  return concat(tile, copies(tile, pattern));
}

// ((t0,r0),(t1,r1),x) to ((t0,t1),(r0,r1,x)).
RADDLE_LAYOUT_FN constexpr Layout gather_tiles(const Layout& l, const Tiler& tiler) {
  if (tiler.is_whole()) return l;
  Layout tile;
  Layout rest;
  for (int i = 0; i < tiler.rank(); ++i) {
    const Layout pair = gather_tiles(l.mode(i), tiler.mode(i));
    tile.append(pair.mode(0));
    rest.append(pair.mode(1));
  }
  for (int i = tiler.rank(); i < rank(l); ++i) rest.append(l.mode(i));
  return concat(tile, rest);
}

// The modes of `front`, then the modes of `back`.
RADDLE_LAYOUT_FN constexpr Layout join(const Layout& front, const Layout& back) {
  Layout result = front;
  for (int i = 0; i < rank(back); ++i) result.append(back.mode(i));
  return result;
}

// `l` as a tuple of as many modes as the higher-ranked of `l` and `other`, filled up with 1:0.
RADDLE_LAYOUT_FN constexpr Layout match_rank(const Layout& l, const Layout& other) {
  Layout result = l.shape().is_integer() ? concat(l) : l;
  while (rank(result) < rank(other)) result.append(1, 0);
  return result;
}

}  // namespace impl

// ((tile m, rest m), (tile n, rest n), ...). The last tile overhangs where the tile does not divide the size.
RADDLE_LAYOUT_FN constexpr Layout logical_divide(const Layout& l, const Tiler& tiler) {
  return impl::apply_tiler<impl::divide>(l, tiler);
}

// ((tile m, tile n), (rest m, rest n, ...))
RADDLE_LAYOUT_FN constexpr Layout zipped_divide(const Layout& l, const Tiler& tiler) {
  return impl::gather_tiles(logical_divide(l, tiler), tiler);
}

// ((tile m, tile n), rest m, rest n, ...)
RADDLE_LAYOUT_FN constexpr Layout tiled_divide(const Layout& l, const Tiler& tiler) {
  const Layout zipped = zipped_divide(l, tiler);
  return impl::join(concat(zipped.mode(0)), zipped.mode(1));
}

// (tile m, tile n, rest m, rest n, ...)
RADDLE_LAYOUT_FN constexpr Layout flat_divide(const Layout& l, const Tiler& tiler) {
  const Layout zipped = zipped_divide(l, tiler);
  return impl::join(zipped.mode(0), zipped.mode(1));
}

// The four products group their modes as the four divides do.
RADDLE_LAYOUT_FN constexpr Layout logical_product(const Layout& tile, const Tiler& pattern) {
  return impl::apply_tiler<impl::multiply>(tile, pattern);
}

RADDLE_LAYOUT_FN constexpr Layout zipped_product(const Layout& tile, const Tiler& pattern) {
  return impl::gather_tiles(logical_product(tile, pattern), pattern);
}

RADDLE_LAYOUT_FN constexpr Layout tiled_product(const Layout& tile, const Tiler& pattern) {
  const Layout zipped = zipped_product(tile, pattern);
  return impl::join(concat(zipped.mode(0)), zipped.mode(1));
}

RADDLE_LAYOUT_FN constexpr Layout flat_product(const Layout& tile, const Tiler& pattern) {
  const Layout zipped = zipped_product(tile, pattern);
  return impl::join(zipped.mode(0), zipped.mode(1));
}

// ((tile m, copies m), (tile n, copies n)): each copy is one block of the result.
RADDLE_LAYOUT_FN constexpr Layout blocked_product(const Layout& tile, const Layout& pattern) {
  return zip(impl::match_rank(tile, pattern), impl::copies(tile, impl::match_rank(pattern, tile)));
}

// ((copies m, tile m), (copies n, tile n)): the copies are interleaved.
RADDLE_LAYOUT_FN constexpr Layout raked_product(const Layout& tile, const Layout& pattern) {
  return zip(impl::copies(tile, impl::match_rank(pattern, tile)), impl::match_rank(tile, pattern));
}

// Fills `shape` with blocks of `tile`: column-major, or by `order` as make_ordered_layout() reads it.
RADDLE_LAYOUT_FN constexpr Layout tile_to_shape(const Layout& tile, const IntTuple& shape,
                                                const IntTuple& order = IntTuple()) {
  if (rank(tile) > shape.rank()) {
    refuse("tile_to_shape: the tile's rank ({}) must not exceed the shape's ({})", rank(tile), shape.rank());
  }
  IntTuple counts;
  for (int i = 0; i < shape.rank(); ++i) {
    const Int wanted = size(make_layout(shape.mode(i)));
    const Int block = i < rank(tile) ? size(tile.mode(i)) : 1;
    if (wanted % block != 0) {
      refuse("tile_to_shape: in mode {}, the tile's size ({}) must divide the shape's ({})", i, block, wanted);
    }
    counts.append(wanted / block);
  }
  return blocked_product(tile, order.leaf_count() == 0 ? make_layout(counts) : make_ordered_layout(counts, order));
}

}  // namespace raddle::detail::layout
