// Ping-pong. The two warpgroups take whole tiles in turn, so that one multiplies while the other stores.
#include <raddle/device.cuh>

using namespace raddle::device;

using Mainloop = WgmmaMainloop<DType::bf16, 128, 128, 64, 1>;
using Stages = Pipeline<6, Mainloop::kStageBytes, 4>;
using Store = TileStore<DType::bf16>;

constexpr int kTiles = 8;  // of a block, side by side

__global__ void __launch_bounds__(384, 1)
    ping_pong(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
              const __grid_constant__ TensorMap d, int k) {
  const int first_row = blockIdx.y * 128, first_column = blockIdx.x * kTiles * 128, k_blocks = ceil_div(k, 64);
  const int warp = warp_index();
  Stages stages;

  if (warp >= 8) {
    shrink_registers<40>();
    if (warp != 8 || !elect_one()) return;
    for (int tile = 0; tile < kTiles; ++tile) {
      for (int k_block = 0; k_block < k_blocks; ++k_block) {
        const auto [stage, full] = stages.acquire();
        tma_load(stage, a, full, k_block * 64, first_row);
        tma_load(stage + Mainloop::kOffsetOfB, b, full, k_block * 64, first_column + tile * 128);
      }
    }
  } else {
    grow_registers<232>();
    const int consumer = warp / 4;
    Store store(d, shared_base() + Stages::kBytes + warp * Store::kBytes);
    stages.skip(consumer * k_blocks);
    for (int tile = consumer; tile < kTiles; tile += 2) {
      stages.await_turn(consumer, tile / 2);
      int awaited = 0;
      const auto await = [&] {
        const SharedAddress stage = stages.await();
        if (++awaited == k_blocks) stages.pass_turn(consumer);  // the other's WGMMAs queue up behind the last of these
        return stage;
      };
      const auto sums = Mainloop::run(0, k_blocks, await, [&] { stages.release(); });
      stages.skip(k_blocks);
      store(sums, first_row + Mainloop::first_row(warp % 4), first_column + tile * 128);
    }
    store.finish();
  }
}
