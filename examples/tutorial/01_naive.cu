// D = A B^T in bf16, for A of M x K and B of N x K. Each thread computes one element of D.
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;

__global__ void naive(const bf16* a, const bf16* b, bf16* d, int n, int k) {
  const int row = blockIdx.y * blockDim.y + threadIdx.y;
  const int column = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int i = 0; i < k; ++i) {
    const float from_a = a[row * k + i];     // one address for the whole warp
    const float from_b = b[column * k + i];  // 32 rows, and so 32 sectors
    sum += from_a * from_b;
  }
  d[row * n + column] = sum;
}
