// A whole packed weight: the units of each panel of each matrix, then their records, then the global scales, and then
// the order of the columns. Rows and columns past the last are padded with codes that stand for 0.
#pragma once

#include "kernels/lib/divisor.cuh"
#include "kernels/lib/packed/coding.cuh"

namespace raddle::detail {

/// Before the global scales is a 1, for epilogues that want a scale for each token too.
inline constexpr int kOnesBytes = 16;

struct UnitPlace {
  int matrix;
  int panel;      // among those of all the matrices
  int unit;       // in the panel
  int first_row;  // in the matrix
};

/// Offsets count bytes. Panels are numbered through all the matrices. Even an empty matrix has a panel and a unit.
struct PackedSections : WeightCoding {
  bool has_global_scale = false;
  bool has_order = false;
  int matrices = 0;
  int rows = 0;
  int columns = 0;
  Divisor group_size;
  int panels = 0;  // of a matrix
  int units = 0;   // of a panel
  int groups = 0;

  [[nodiscard]] constexpr i64 all_panels() const { return i64{matrices} * panels; }
  [[nodiscard]] constexpr i64 all_units() const { return all_panels() * units; }
  [[nodiscard]] constexpr UnitPlace place_of(int index) const {
    const int panel = index / units;
    return {panel / panels, panel, index % units, panel % panels * kPanelRows};
  }

  [[nodiscard]] constexpr i64 unit(i64 panel, int index) const { return (panel * units + index) * unit_bytes(); }
  [[nodiscard]] constexpr i64 record(i64 panel, int group) const {
    return unit(all_panels(), 0) + (panel * groups + group) * record_bytes();
  }
  [[nodiscard]] constexpr i64 ones() const { return record(all_panels(), 0); }
  [[nodiscard]] constexpr i64 global_scale(i64 panel, int row) const {
    return ones() + (has_global_scale ? kOnesBytes + 4 * (panel * kPanelRows + row) : 0);
  }
  /// Of the caller's column that the codes at `column` belong to.
  [[nodiscard]] constexpr i64 order(int matrix, i64 column) const {
    return global_scale(all_panels(), 0) + (has_order ? 4 * (i64{matrix} * units * kUnitColumns + column) : 0);
  }
  [[nodiscard]] constexpr i64 bytes() const { return matrices == 0 ? 0 : order(matrices, 0); }
};

}  // namespace raddle::detail
