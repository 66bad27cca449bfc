// The order of cluster tiles. Those that run at the same time should share rows of A and columns of B, so that L2
// serves them.
#pragma once

#include "kernels/lib/divisor.cuh"

namespace raddle::detail {

struct TilePlace {
  int m = 0;
  int n = 0;
  int batch = 0;
};

/// Cuts each matrix into bands of `group` cluster tile rows, and sweeps a band along N, across its width first. Every
/// other band is swept backwards, so that it starts on the columns of B that the one before left in L2. `along_m`
/// exchanges rows and columns.
template <class Divisor>
class BasicRaster {
 public:
  constexpr BasicRaster() = default;

  /// The cluster tiles of all the matrices number under 2^31.
  constexpr BasicRaster(int tiles_m, int tiles_n, int group, bool along_m)
      : along_m_(along_m), length_(along_m ? tiles_m : tiles_n), matrix_(tiles_m * tiles_n) {
    const int breadth = along_m ? tiles_n : tiles_m;
    width_ = Divisor(min(group, breadth));
    band_ = Divisor(width_.value() * length_);
    full_bands_ = breadth / width_;
    last_width_ = Divisor(max(breadth % width_, 1));
  }

  [[nodiscard]] constexpr TilePlace place(int cluster_tile) const {
    // A small GEMM is all one band, and its blocks' first loads wait for these divisions.
    if (cluster_tile < band_.value()) return oriented(cluster_tile % width_, cluster_tile / width_, 0);
    const int in_matrix = cluster_tile % matrix_;
    const int band = in_matrix / band_;
    const int in_band = in_matrix % band_;
    const Divisor width = band < full_bands_ ? width_ : last_width_;
    const int across = band * width_.value() + in_band % width;
    const int along = band % 2 == 0 ? in_band / width : length_ - 1 - in_band / width;
    return oriented(across, along, cluster_tile / matrix_);
  }

 private:
  [[nodiscard]] constexpr TilePlace oriented(int across, int along, int batch) const {
    return {along_m_ ? along : across, along_m_ ? across : along, batch};
  }

  bool along_m_ = false;
  int length_ = 1;
  int full_bands_ = 1;
  Divisor matrix_;
  Divisor width_;
  Divisor band_;
  Divisor last_width_;
};

using RasterOrder = BasicRaster<Divisor>;

}  // namespace raddle::detail
