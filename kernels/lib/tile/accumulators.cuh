#pragma once

#include "kernels/lib/tile/layouts.cuh"

namespace raddle::detail {

/// A lane's four accumulators of a fragment.
template <class T>
using AccFragment = Vector<T, 4>;

/// Only what lies past the edge of D can wrap.
RADDLE_DEVICE int plus(int a, int b) { return static_cast<int>(static_cast<u32>(a) + static_cast<u32>(b)); }
RADDLE_DEVICE i64 plus(i64 a, i64 b) { return a + b; }
RADDLE_DEVICE float plus(float a, float b) { return a + b; }
RADDLE_DEVICE double plus(double a, double b) { return a + b; }

template <class T>
RADDLE_DEVICE void add_to(AccFragment<T>& total, AccFragment<T> part) {
  total = {plus(total[0], part[0]), plus(total[1], part[1]), plus(total[2], part[2]), plus(total[3], part[3])};
}

/// A lane of a warp whose first fragment starts at (row, column) of the tile.
struct Lane {
  int row = 0;
  int column = 0;
  int index = 0;
};

/// A lane's part of its warp's fragments: `Down` rows of them, `RowStep` apart, each with `Across` side by side.
template <class T, int Down, int Across, int RowStep>
struct Accumulators {
  using Value = T;
  static constexpr int kDown = Down;
  static constexpr int kAcross = Across;
  static constexpr int kFragments = Down * Across;

  T values[Down][Across * 4];

  /// Where a fragment starts, from the warp's first.
  static constexpr int row(int fragment) { return fragment / Across * RowStep; }
  static constexpr int column(int fragment) { return fragment % Across * Fragment::kColumns; }

  RADDLE_DEVICE T* data(int fragment) { return &values[fragment / Across][fragment % Across * 4]; }
  [[nodiscard]] RADDLE_DEVICE const T* data(int fragment) const {
    return &values[fragment / Across][fragment % Across * 4];
  }

  [[nodiscard]] RADDLE_DEVICE AccFragment<T> frag(int fragment) const {
    const T* first = data(fragment);
    return {first[0], first[1], first[2], first[3]};
  }
  /// For a store of all four at once.
  [[nodiscard]] RADDLE_DEVICE AccFragment<T> frag_to_store(int fragment) const { return frag(fragment); }
};

}  // namespace raddle::detail
