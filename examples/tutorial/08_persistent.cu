// A persistent kernel. One block on each SM takes tile after tile, in an order that suits the L2.
#include <raddle/device.cuh>

using namespace raddle::device;

using Mainloop = WgmmaMainloop<DType::bf16, 128, 256, 64, 2>;
using Stages = Pipeline<4, Mainloop::kStageBytes, 8>;
using Store = TileStore<DType::bf16>;

__global__ void __launch_bounds__(384, 1)
    persistent(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
               const __grid_constant__ TensorMap d, int m, int n, int k, int group) {
  const TileOrder tiles(ceil_div(m, 128), ceil_div(n, 256), group);
  const int k_blocks = ceil_div(k, 64), warp = warp_index();
  Stages stages;

  if (warp >= 8) {
    shrink_registers<40>();
    if (warp != 8 || !elect_one()) return;
    // The producer fills the stages for the next tile while the consumers store this one.
    for (int tile = blockIdx.x; tile < tiles.size(); tile += gridDim.x) {
      const TilePlace place = tiles[tile];
      for (int k_block = 0; k_block < k_blocks; ++k_block) {
        const auto [stage, full] = stages.acquire();
        tma_load(stage, a, full, k_block * 64, place.m * 128);
        tma_load(stage + Mainloop::kOffsetOfB, b, full, k_block * 64, place.n * 256);
      }
    }
  } else {
    grow_registers<232>();
    Store store(d, shared_base() + Stages::kBytes + warp * Store::kBytes);
    for (int tile = blockIdx.x; tile < tiles.size(); tile += gridDim.x) {
      const TilePlace place = tiles[tile];
      const auto sums = Mainloop::run(warp / 4, k_blocks, stages);
      store(sums, place.m * 128 + Mainloop::first_row(warp), place.n * 256);
    }
    store.finish();
  }
}
