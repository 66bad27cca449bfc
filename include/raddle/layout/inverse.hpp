// Complements and inverses: the operations that walk a layout's leaves from the smallest stride to the largest.
#pragma once

#include "raddle/layout/coalesce.hpp"

namespace raddle::detail::layout {
namespace impl {

// The leaves of extent over 1 by rising stride.
struct SortedLeaves {
  struct Leaf {
    Int extent = 1;
    Int stride = 0;
    Int index_step = 0;  // how far one step along this leaf moves the layout's index
  };

  RADDLE_LAYOUT_FN constexpr explicit SortedLeaves(const Layout& l) {
    Int index_step = 1;
    for (int i = 0; i < l.leaf_count(); index_step *= l.extent(i++)) {
      if (l.extent(i) == 1) continue;
      int place = count++;
      for (; place > 0 && leaves[place - 1].stride > l.stride(i); --place) leaves[place] = leaves[place - 1];
      leaves[place] = {l.extent(i), l.stride(i), index_step};
    }
  }

  Leaf leaves[kMaxLeaves] = {};
  int count = 0;
};

}  // namespace impl

// The offsets, in rising order, at which copies of `l` fit together without gap or overlap to cover [0, span).
// The last copy may overhang. Broadcast leaves (stride 0) occupy nothing and are ignored.
RADDLE_LAYOUT_FN constexpr Layout complement(const Layout& l, Int span) {
  if (span < 1) refuse("complement: the size to cover ({}) must be positive", span);
  const impl::SortedLeaves sorted(l);
  Layout gaps;
  Int covered = 1;
  for (int i = 0; i < sorted.count; ++i) {
    const Int stride = sorted.leaves[i].stride;
    if (stride == 0) continue;
    if (stride < 0) refuse("complement: the stride {} must not be negative", stride);
    if (stride % covered != 0) {
      refuse(
          "complement: the stride {} must be a multiple of {}, the span of the modes below it, or copies of the layout "
          "would overlap or leave holes",
          stride, covered);
    }
    if (stride > covered) gaps.append(stride / covered, covered);
    covered = checked_mul(stride, sorted.leaves[i].extent);
  }
  if (span > covered) gaps.append((span - 1) / covered + 1, covered);
  return impl::unwrap(gaps);
}

// Fills only the gaps inside `l`.
RADDLE_LAYOUT_FN constexpr Layout complement(const Layout& l) { return complement(l, cosize(l)); }

// l(result(i)) == i for every i below size(result): the run of offsets 0, 1, 2, ... that whole leaves of `l` reach.
RADDLE_LAYOUT_FN constexpr Layout right_inverse(const Layout& l) {
  const impl::SortedLeaves sorted(l);
  Layout result;
  for (int i = 0; i < sorted.count; ++i) {
    if (sorted.leaves[i].stride == size(result)) result.append(sorted.leaves[i].extent, sorted.leaves[i].index_step);
  }
  return coalesce(result);
}

// result(l(i)) == i for every i below size(l). What it gives for offsets that `l` skips is unspecified.
RADDLE_LAYOUT_FN constexpr Layout left_inverse(const Layout& l) {
  const impl::SortedLeaves sorted(coalesce(l));
  Layout result;
  for (int i = 0; i < sorted.count; ++i) {
    const auto& leaf = sorted.leaves[i];
    if (leaf.stride < 1) refuse("left_inverse: the stride {} must be positive", leaf.stride);
    if (i == 0 && leaf.stride > 1) result.append(leaf.stride, 0);
    const Int next = i + 1 < sorted.count ? sorted.leaves[i + 1].stride : 0;
    if (next != 0 && (next % leaf.stride != 0 || next / leaf.stride < leaf.extent)) {
      refuse("left_inverse: after the mode {}:{}, the next stride ({}) must be a multiple of its stride and clear it",
             leaf.extent, leaf.stride, next);
    }
    result.append(next != 0 ? next / leaf.stride : leaf.extent, leaf.index_step);
  }
  return coalesce(result);
}

}  // namespace raddle::detail::layout
