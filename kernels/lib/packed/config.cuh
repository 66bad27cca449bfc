#pragma once

#include "kernels/lib/packed/coding.cuh"

namespace raddle::detail {

/// Of a mainloop whose A is packed.
struct PackingConfig : WeightCoding {
  int group = 0;  // the columns that share a scale: 16, 32, 64, or 128 for any multiple of that; 0 if A is not packed

  friend constexpr bool operator==(const PackingConfig&, const PackingConfig&) = default;
};
static_assert(ends_without_padding<WeightCoding>());

/// How a k-block of a tile's panels lies in a stage. A run is neighbouring panels of a matrix, and comes as one box of
/// codes and one of records. Under a gate that pairs halves, the tile's panels come from two runs in turn.
struct PackedTile {
  PackingConfig packing;
  int tile_m = 0;
  int tile_k = 0;
  int runs = 1;

  [[nodiscard]] constexpr int run_panels() const { return tile_m / kPanelRows / runs; }
  /// Of one panel.
  [[nodiscard]] constexpr int code_bytes() const { return tile_k / kUnitColumns * packing.unit_bytes(); }
  [[nodiscard]] constexpr int records() const { return ceil_div(tile_k, packing.group); }
  [[nodiscard]] constexpr int record_bytes() const { return records() * packing.record_bytes(); }

  /// All the codes come first. TMA writes to multiples of 128 bytes.
  [[nodiscard]] constexpr int codes_of(int panel) const {
    return (panel % runs * run_panels() + panel / runs) * code_bytes();
  }
  [[nodiscard]] constexpr int records_of(int panel) const {
    return runs * run_panels() * code_bytes() + panel % runs * round_up(run_panels() * record_bytes(), 128) +
           panel / runs * record_bytes();
  }
  /// Enough for any number of runs.
  [[nodiscard]] constexpr int bytes() const {
    return tile_m / kPanelRows * (code_bytes() + round_up(record_bytes(), 128));
  }
};

}  // namespace raddle::detail
