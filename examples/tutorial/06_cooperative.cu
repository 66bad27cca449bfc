// Warp specialisation. One thread does nothing but load, and two warpgroups cooperate on a tile of 128 x 256.
#include <raddle/device.cuh>

using namespace raddle::device;

using Mainloop = WgmmaMainloop<DType::bf16, 128, 256, 64, 2>;
using Stages = Pipeline<4, Mainloop::kStageBytes, 8>;
using Store = TileStore<DType::bf16>;

// Warps 0 to 7 are the consumers, and warps 8 to 11 the producer's warpgroup.
__global__ void __launch_bounds__(384, 1)
    cooperative(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                const __grid_constant__ TensorMap d, int k) {
  const int first_row = blockIdx.y * 128, first_column = blockIdx.x * 256, k_blocks = ceil_div(k, 64);
  const int warp = warp_index();
  Stages stages;

  if (warp >= 8) {
    shrink_registers<40>();
    if (warp != 8 || !elect_one()) return;
    for (int k_block = 0; k_block < k_blocks; ++k_block) {
      const auto [stage, full] = stages.acquire();
      tma_load(stage, a, full, k_block * 64, first_row);
      tma_load(stage + Mainloop::kOffsetOfB, b, full, k_block * 64, first_column);
    }
  } else {
    grow_registers<232>();
    Store store(d, shared_base() + Stages::kBytes + warp * Store::kBytes);
    const auto sums = Mainloop::run(warp / 4, k_blocks, stages);
    store(sums, first_row + Mainloop::first_row(warp), first_column);
    store.finish();
  }
}
