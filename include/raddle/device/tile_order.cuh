// The order in which a persistent kernel takes the tiles of its result.
#pragma once

#include "kernels/lib/schedule/raster.cuh"

namespace raddle::device {

using detail::TilePlace;

/// Cuts the tiles into bands of `group` rows, and sweeps each band along N, down its columns first. Tiles that run at
/// the same time then share their operands in L2. A `group` of 1 is row after row.
class TileOrder {
 public:
  RADDLE_DEVICE TileOrder(int tiles_m, int tiles_n, int group)
      : raster_(tiles_m, tiles_n, group, false), size_(tiles_m * tiles_n) {}

  [[nodiscard]] RADDLE_DEVICE int size() const { return size_; }
  [[nodiscard]] RADDLE_DEVICE TilePlace operator[](int tile) const { return raster_.place(tile); }

 private:
  detail::BasicRaster<detail::PlainDivisor> raster_;
  int size_;
};

}  // namespace raddle::device
