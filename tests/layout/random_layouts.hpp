// Seeded random layouts, and a brute-force account of what a layout means.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <random>
#include <vector>

#include "raddle/layout/layout.hpp"

namespace raddle::detail::layout {

class RandomLayouts {
 public:
  // Plain modulo, since the standard's distributions differ between libraries.
  Int below(Int bound) { return static_cast<Int>(engine_() % static_cast<unsigned long long>(bound)); }
  Int one_of(std::initializer_list<Int> values) { return values.begin()[below(static_cast<Int>(values.size()))]; }

  IntTuple shape(Int leaves) {
    if (leaves == 1 && below(8) != 0) return one_of({1, 2, 2, 2, 3, 4, 4, 6});
    IntTuple result;
    while (leaves > 0) {
      const Int taken = below(3) == 0 ? 1 + below(leaves) : 1;
      result.append(shape(taken));
      leaves -= taken;
    }
    return result;
  }

  // One to one: its leaves are stacked in a random order, sometimes with gaps.
  Layout injective(Int most_leaves = 4) {
    const IntTuple extents = shape(1 + below(most_leaves));
    std::vector<int> order;
    for (int i = 0; i < extents.leaf_count(); ++i) order.insert(order.begin() + below(i + 1), i);
    IntTuple strides = extents;
    Int step = 1;
    for (const int leaf : order) {
      step *= one_of({1, 1, 1, 1, 2, 3});
      strides.set_leaf(leaf, step);
      step *= extents.leaf(leaf);
    }
    return {extents, strides};
  }

  // Half are injective; the others may overlap, broadcast or run backwards.
  Layout any(Int most_leaves = 4) {
    if (below(2) == 0) return injective(most_leaves);
    const IntTuple extents = shape(1 + below(most_leaves));
    IntTuple strides = extents;
    for (int i = 0; i < extents.leaf_count(); ++i) strides.set_leaf(i, below(14) - 1);
    return {extents, strides};
  }

 private:
  std::mt19937_64 engine_{2025};  // NOLINT(cert-msc32-c,cert-msc51-cpp): a failure must repeat
};

// Every offset in index order, by repeating the list once for each step of each leaf. Shares no code with the algebra.
inline std::vector<Int> offsets(const Layout& l) {
  std::vector<Int> result = {0};
  for (int leaf = 0; leaf < l.leaf_count(); ++leaf) {
    const std::size_t before = result.size();
    for (Int step = 1; step < l.extent(leaf); ++step) {
      for (std::size_t i = 0; i < before; ++i) result.push_back(result[i] + step * l.stride(leaf));
    }
  }
  return result;
}

// Sorted, each value once.
inline std::vector<Int> distinct(std::vector<Int> values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

inline bool is_injective(const Layout& l) { return static_cast<Int>(distinct(offsets(l)).size()) == size(l); }

}  // namespace raddle::detail::layout
