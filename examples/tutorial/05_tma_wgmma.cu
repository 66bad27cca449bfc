// One thread has TMA load whole tiles, and WGMMA multiplies them straight from shared memory.
#include <cuda_bf16.h>
#include <raddle/device.cuh>

using namespace raddle::device;
using bf16 = __nv_bfloat16;

constexpr int kStages = 3;
using Tile = SharedTile<DType::bf16, 128, 64>;  // of A, and of B
constexpr int kStageBytes = 2 * Tile::kBytes;

// Two warpgroups, each with 64 x 128 of a 128 x 128 tile of D. An mbarrier for each stage lies after the stages.
__global__ void __launch_bounds__(256, 2)
    tma_wgmma(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, bf16* d, int n, int k) {
  const int first_row = blockIdx.y * 128, first_column = blockIdx.x * 128, k_blocks = k / 64;
  const int warp = warp_index();
  const auto stage = [](int k_block) { return shared_base() + k_block % kStages * kStageBytes; };
  const auto full = [](int k_block) { return shared_base() + kStages * kStageBytes + k_block % kStages * 8; };

  const auto start_loading = [&](int k_block) {
    if (threadIdx.x != 0 || k_block >= k_blocks) return;
    mbarrier_arrive_expecting(full(k_block), kStageBytes);
    tma_load(stage(k_block), a, full(k_block), k_block * 64, first_row);
    tma_load(stage(k_block) + Tile::kBytes, b, full(k_block), k_block * 64, first_column);
  };

  if (threadIdx.x == 0) {
    for (int i = 0; i < kStages; ++i) mbarrier_init(full(i), 1);
    fence_mbarrier_init();
  }
  __syncthreads();
  for (int k_block = 0; k_block < kStages; ++k_block) start_loading(k_block);

  Accumulators<float, 1, 16> sums = {};
  for (int k_block = 0; k_block < k_blocks; ++k_block) {
    mbarrier_wait(full(k_block), k_block / kStages % 2);  // the parity flips on each lap
    pin_registers<128>(sums.values[0]);                   // for the compiler: no use of the sums sinks below this line
    wgmma_fence();                                        // for the hardware: those uses come before the WGMMAs
#pragma unroll
    for (int slice = 0; slice < 64; slice += 16) {
      wgmma<DType::bf16, 128>(sums.values[0], matrix_descriptor<Tile>(stage(k_block), warp / 4 * 64, slice),
                              matrix_descriptor<Tile>(stage(k_block) + Tile::kBytes, 0, slice));
    }
    wgmma_commit();
    wgmma_wait<0>();                     // the tensor cores own the sums until here
    pin_registers<128>(sums.values[0]);  // and no use of them rises above this line
    __syncthreads();                     // both warpgroups have read the stage
    start_loading(k_block + kStages);
  }

  bf16* const corner = &d[(first_row + 16 * warp) * n + first_column];
  for_each_pair(sums, [&](int row, int column, float first, float second) {
    *reinterpret_cast<unsigned*>(&corner[row * n + column]) = pack_pair<DType::bf16>(first, second);
  });
}
