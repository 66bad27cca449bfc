// A cluster of two blocks computes 256 x 256 of D. Each block loads half of their tile of B, for both.
#include <raddle/device.cuh>

using namespace raddle::device;

using Mainloop = WgmmaMainloop<DType::bf16, 128, 256, 64, 2>;
using Stages = Pipeline<4, Mainloop::kStageBytes, 8, 2>;
using Store = TileStore<DType::bf16>;

constexpr int kHalfOfB = SharedTile<DType::bf16, 128, 64>::kBytes;

__global__ void __launch_bounds__(384, 1)
    clusters(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
             const __grid_constant__ TensorMap d, int m, int n, int k, int group) {
  const TileOrder tiles(ceil_div(m, 256), ceil_div(n, 256), group);
  const int k_blocks = ceil_div(k, 64), warp = warp_index(), rank = cluster_rank();
  Stages stages;  // a stage is free only when the consumers of both blocks have released it

  if (warp >= 8) {
    shrink_registers<40>();
    if (warp != 8 || !elect_one()) return;
    for (int tile = blockIdx.x / 2; tile < tiles.size(); tile += gridDim.x / 2) {
      const TilePlace place = tiles[tile];
      for (int k_block = 0; k_block < k_blocks; ++k_block) {
        const auto [stage, full] = stages.acquire();
        tma_load(stage, a, full, k_block * 64, place.m * 256 + rank * 128);
        tma_load_multicast(0b11, stage + Mainloop::kOffsetOfB + rank * kHalfOfB, b, full, k_block * 64,
                           place.n * 256 + rank * 128);
      }
    }
    stages.finish();  // the other block's consumers still arrive on this block's barriers
  } else {
    grow_registers<232>();
    Store store(d, shared_base() + Stages::kBytes + warp * Store::kBytes);
    for (int tile = blockIdx.x / 2; tile < tiles.size(); tile += gridDim.x / 2) {
      const TilePlace place = tiles[tile];
      const auto sums = Mainloop::run(warp / 4, k_blocks, stages);
      store(sums, place.m * 256 + rank * 128 + Mainloop::first_row(warp), place.n * 256);
    }
    store.finish();
  }
}
