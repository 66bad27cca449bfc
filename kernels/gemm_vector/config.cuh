// How the vector kernel's threads share a tile. Its stages are the loads that a thread has in flight for each row.
#pragma once

#include "kernels/lib/tile/config.cuh"

namespace raddle::detail {

/// A thread loads runs of neighbours in A: along K for a few rows, or across rows for one K.
struct VectorShape {
  int threads;
  int run;     // elements
  int run_k;   // of them, along K
  int rows;    // of a thread
  int across;  // neighbouring threads that have the same K
  int along;   // threads that have the same rows

  constexpr explicit VectorShape(const MainloopConfig& config)
      : threads(config.warps_m * config.warps_n * kWarpSize),
        run(config.unaligned ? 1 : 16 / size_of(config.input)),
        run_k(config.a_major == Major::k ? run : 1),
        rows(config.a_major == Major::k ? config.tile_m * kWarpSize / threads : run),
        across(config.a_major == Major::k ? 1 : config.tile_m / run),
        along(config.a_major == Major::k ? kWarpSize : threads / across) {}

  /// The warps that have a part of each row's sum.
  [[nodiscard]] constexpr int parts() const { return along * across / kWarpSize; }
};

}  // namespace raddle::detail
