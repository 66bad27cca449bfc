#pragma once

#include "kernels/lib/packed/coding.cuh"

namespace raddle::detail {

/// Of a mainloop whose A is packed.
struct PackingConfig : WeightCoding {
  int group = 0;  // the columns that share a scale: 16, 32, 64, or 128 for any multiple of that; 0 if A is not packed

  /// What a k-block has of one panel.
  [[nodiscard]] constexpr int code_bytes(int tile_k) const { return tile_k / kUnitColumns * unit_bytes(); }
  [[nodiscard]] constexpr int records(int tile_k) const { return ceil_div(tile_k, group); }
  /// In a stage, each panel has its codes and then its records. TMA writes to multiples of 128 bytes.
  [[nodiscard]] constexpr int panel_bytes(int tile_k) const {
    return code_bytes(tile_k) + round_up(records(tile_k) * record_bytes(), 128);
  }

  friend constexpr bool operator==(const PackingConfig&, const PackingConfig&) = default;
};

}  // namespace raddle::detail
