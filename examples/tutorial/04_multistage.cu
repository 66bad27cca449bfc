// The tensor cores multiply, by mma.sync, while cp.async fills the stages that come next.
#include <cuda_bf16.h>
#include <raddle/device.cuh>

using namespace raddle::device;
using bf16 = __nv_bfloat16;

constexpr int kStages = 3;
using Tile = SharedTile<DType::bf16, 128, 64>;  // of A, and of B
constexpr int kStageBytes = 2 * Tile::kBytes;

// Eight warps, each with 64 x 32 of a 128 x 128 tile of D.
__global__ void __launch_bounds__(256, 2) multistage(const bf16* a, const bf16* b, bf16* d, int n, int k) {
  const int first_row = blockIdx.y * 128, first_column = blockIdx.x * 128, k_blocks = k / 64;
  const int warp_row = warp_index() / 4 * 64, warp_column = warp_index() % 4 * 32;

  const auto start_loading = [&](int k_block) {
    const SharedAddress stage = shared_base() + k_block % kStages * kStageBytes;
    if (k_block < k_blocks) {
      for (int i = 0; i < 4; ++i) {
        const int row = 32 * i + threadIdx.x / 8, column = threadIdx.x % 8 * 8;
        const SharedAddress target = Tile::address(stage, row, column);
        copy_async(target, &a[(first_row + row) * k + k_block * 64 + column], 16);
        copy_async(target + Tile::kBytes, &b[(first_column + row) * k + k_block * 64 + column], 16);
      }
    }
    commit_copies();  // even an empty group, so that the count below holds to the end
  };

  Accumulators<float, 4, 4> sums = {};
  for (int k_block = 0; k_block < kStages - 1; ++k_block) start_loading(k_block);
  for (int k_block = 0; k_block < k_blocks; ++k_block) {
    wait_for_copies<kStages - 2>();  // this thread's part of this stage has landed
    __syncthreads();                 // so has everyone's, and the stage before it is free
    start_loading(k_block + kStages - 1);

    const SharedAddress stage = shared_base() + k_block % kStages * kStageBytes;
#pragma unroll
    for (int slice = 0; slice < 64; slice += 16) {
      Vector<unsigned, 4> from_b[2];
      for (int j = 0; j < 2; ++j) from_b[j] = load_b_fragments<Tile>(stage + Tile::kBytes, warp_column + 16 * j, slice);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Vector<unsigned, 4> from_a = load_a_fragment<Tile>(stage, warp_row + 16 * i, slice);
        for (int j = 0; j < 4; ++j) {
          mma_sync<DType::bf16>(&sums.values[i][4 * j], from_a, from_b[j / 2][j % 2 * 2], from_b[j / 2][j % 2 * 2 + 1]);
        }
      }
    }
  }

  bf16* const corner = &d[(first_row + warp_row) * n + first_column + warp_column];
  for_each_pair(sums, [&](int row, int column, float first, float second) {
    *reinterpret_cast<unsigned*>(&corner[row * n + column]) = pack_pair<DType::bf16>(first, second);
  });
}
