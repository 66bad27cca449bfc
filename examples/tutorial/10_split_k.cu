// Split-K, for a D with fewer tiles than there are SMs. Blocks take slices of K, and a second kernel adds them up.
#include <cuda_bf16.h>
#include <raddle/device.cuh>

using namespace raddle::device;

using Mainloop = WgmmaMainloop<DType::bf16, 128, 256, 64, 2>;
using Stages = Pipeline<4, Mainloop::kStageBytes, 8>;

// The grid's z counts the slices, which are no more than the k-blocks. `partials` has an M x N matrix for each.
__global__ void __launch_bounds__(384, 1)
    split_k(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* partials, int m, int n,
            int k) {
  const int first_row = blockIdx.y * 128, first_column = blockIdx.x * 256, slice = blockIdx.z;
  const int begin = ceil_div(k, 64) * slice / gridDim.z, end = ceil_div(k, 64) * (slice + 1) / gridDim.z;
  const int warp = warp_index();
  Stages stages;

  if (warp >= 8) {
    shrink_registers<40>();
    if (warp != 8 || !elect_one()) return;
    for (int k_block = begin; k_block < end; ++k_block) {
      const auto [stage, full] = stages.acquire();
      tma_load(stage, a, full, k_block * 64, first_row);
      tma_load(stage + Mainloop::kOffsetOfB, b, full, k_block * 64, first_column);
    }
  } else {
    grow_registers<232>();
    auto sums = Mainloop::run(warp / 4, end - begin, stages);
    float* const corner = &partials[(slice * m + first_row + Mainloop::first_row(warp)) * n + first_column];
    for_each_pair(sums, [&](int row, int column, float first, float second) {
      *reinterpret_cast<float2*>(&corner[row * n + column]) = make_float2(first, second);
    });
  }
}

// The order is fixed, so every run gives the same bits. Atomic additions would not.
__global__ void add_slices(const float* partials, __nv_bfloat16* d, int elements, int slices) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int slice = 0; slice < slices; ++slice) sum += partials[slice * elements + index];
  d[index] = sum;
}
