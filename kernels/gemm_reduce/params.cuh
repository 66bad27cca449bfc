#pragma once

#include "kernels/gemm/params.cuh"

namespace raddle::detail {

inline constexpr int kReduceThreads = 128;
inline constexpr int kReduceInFlight = 16;  // slices that a thread loads at once

struct ReduceParams {
  GemmParams gemm;
  TileConfig producer;
  Divisor fragments_across;  // of a tile
  Divisor fragments_per_tile;
  Divisor tiles_per_cluster;
};

}  // namespace raddle::detail
