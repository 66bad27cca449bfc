// Swizzles: the XOR permutations of offsets that spread a tile's columns over the banks of shared memory.
#pragma once

#include "raddle/layout/tiling.hpp"

namespace raddle::detail::layout {

// Two fields of `bits` bits, the lower starting at bit `base` and the upper |shift| bits above it. A positive shift
// XORs the upper field into the lower, a negative one the lower into the upper. Swizzle{3, 4, 3} on byte offsets is
// Hopper's 128-byte swizzle. A swizzle is its own inverse.
struct Swizzle {
  constexpr Swizzle() = default;

  RADDLE_LAYOUT_FN constexpr Swizzle(Int field_bits, Int base_bit, Int distance)
      : bits(static_cast<int>(field_bits)), base(static_cast<int>(base_bit)), shift(static_cast<int>(distance)) {
    if (field_bits < 0 || base_bit < 0) {
      refuse("swizzle: bits ({}) and base ({}) must not be negative", field_bits, base_bit);
    }
    if (magnitude(distance) < field_bits) {
      refuse("swizzle: a shift of {} makes the two fields of {} bits overlap", distance, field_bits);
    }
    if (checked_add(checked_add(field_bits, base_bit), magnitude(distance)) > 62) {
      refuse("swizzle: bits ({}) + base ({}) + |shift| ({}) must not exceed 62", field_bits, base_bit,
             magnitude(distance));
    }
  }

  template <class Integer>
  RADDLE_LAYOUT_INLINE constexpr Integer operator()(Integer offset) const {
    using Bits = unsigned long long;
    const auto value = static_cast<Bits>(offset);
    const Bits lower = ((Bits{1} << bits) - 1) << base;
    return static_cast<Integer>(value ^ (shift >= 0 ? (value >> shift) & lower : (value & lower) << -shift));
  }

  RADDLE_LAYOUT_FN friend constexpr bool operator==(const Swizzle& a, const Swizzle& b) {
    return a.bits == b.bits && a.base == b.base && a.shift == b.shift;
  }

  int bits = 0;
  int base = 0;
  int shift = 0;
};

// The function swizzle(offset + layout(c)). The offset is that of a slice of a larger layout.
struct SwizzledLayout {
  Swizzle swizzle;
  Layout layout;
  Int offset = 0;

  template <class... Coordinates>
  RADDLE_LAYOUT_FN constexpr Int operator()(const Coordinates&... coordinates) const {
    return swizzle(checked_add(offset, layout(coordinates...)));
  }

  RADDLE_LAYOUT_FN constexpr SwizzledLayout over(const Layout& other) const { return {swizzle, other, offset}; }
  RADDLE_LAYOUT_FN constexpr SwizzledLayout mode(Int index) const { return over(layout.mode(index)); }

  RADDLE_LAYOUT_FN friend constexpr bool operator==(const SwizzledLayout& a, const SwizzledLayout& b) {
    return a.swizzle == b.swizzle && a.layout == b.layout && a.offset == b.offset;
  }
};

RADDLE_LAYOUT_FN constexpr Int size(const SwizzledLayout& l) { return size(l.layout); }
RADDLE_LAYOUT_FN constexpr int rank(const SwizzledLayout& l) { return rank(l.layout); }

// Room enough for every offset, and exact for a tile of whole swizzle blocks. A swizzle can move an offset up within
// its block, so a partly used block counts in full.
RADDLE_LAYOUT_FN constexpr Int cosize(const SwizzledLayout& l) {
  if (has_negative_stride(l.layout)) refuse("cosize: the strides under a swizzle must not be negative");
  const Swizzle s = l.swizzle;
  const int lowest_read = s.base + (s.shift > 0 ? s.shift : 0);
  const Int span = checked_add(l.offset, cosize(l.layout));
  if (s.bits == 0 || span <= Int{1} << lowest_read) return span;
  const Int block = Int{1} << (s.base + s.bits + (s.shift < 0 ? -s.shift : 0));
  return checked_mul((span - 1) / block + 1, block);
}

RADDLE_LAYOUT_FN constexpr SwizzledLayout composition(const Swizzle& s, const Layout& l) { return {s, l}; }

// These change only which coordinate names which offset, so the swizzle stays outside them.
RADDLE_LAYOUT_FN constexpr SwizzledLayout composition(const SwizzledLayout& l, const Tiler& tiler) {
  return l.over(composition(l.layout, tiler));
}
RADDLE_LAYOUT_FN constexpr SwizzledLayout coalesce(const SwizzledLayout& l, const IntTuple& profile = IntTuple(1)) {
  return l.over(coalesce(l.layout, profile));
}
RADDLE_LAYOUT_FN constexpr SwizzledLayout logical_divide(const SwizzledLayout& l, const Tiler& tiler) {
  return l.over(logical_divide(l.layout, tiler));
}
RADDLE_LAYOUT_FN constexpr SwizzledLayout zipped_divide(const SwizzledLayout& l, const Tiler& tiler) {
  return l.over(zipped_divide(l.layout, tiler));
}
RADDLE_LAYOUT_FN constexpr SwizzledLayout tiled_divide(const SwizzledLayout& l, const Tiler& tiler) {
  return l.over(tiled_divide(l.layout, tiler));
}
RADDLE_LAYOUT_FN constexpr SwizzledLayout flat_divide(const SwizzledLayout& l, const Tiler& tiler) {
  return l.over(flat_divide(l.layout, tiler));
}

// The swizzle applies to the offset in the whole result, as the hardware applies it to the whole address.
RADDLE_LAYOUT_FN constexpr SwizzledLayout tile_to_shape(const SwizzledLayout& tile, const IntTuple& shape,
                                                        const IntTuple& order = IntTuple()) {
  return tile.over(tile_to_shape(tile.layout, shape, order));
}

}  // namespace raddle::detail::layout
