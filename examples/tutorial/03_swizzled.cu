// The last kernel with one line changed: a swizzle spreads each column of a tile over all the banks.
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;

constexpr int kTile = 64;  // of M, N and K
constexpr int kChunk = 8;  // elements in 16 bytes
constexpr int kChunks = kTile / kChunk;

// Where a chunk of a row lies in a tile. On the indices of elements, this is Sw<3,3,3>.
__device__ int place(int row, int chunk) { return row * kChunks + (chunk ^ row % 8); }

__device__ uint4 load_chunk(const bf16* first) { return *reinterpret_cast<const uint4*>(first); }

__device__ float dot(uint4 x, uint4 y, float sum) {
  for (int i = 0; i < kChunk; ++i) sum += float(reinterpret_cast<bf16*>(&x)[i]) * float(reinterpret_cast<bf16*>(&y)[i]);
  return sum;
}

// A block is 16 x 16 threads, and each computes 4 x 4 elements that lie 16 apart.
__global__ void swizzled(const bf16* a, const bf16* b, bf16* d, int n, int k) {
  __shared__ uint4 a_tile[kTile * kChunks];
  __shared__ uint4 b_tile[kTile * kChunks];
  const int x = threadIdx.x, y = threadIdx.y;
  const int first_row = blockIdx.y * kTile, first_column = blockIdx.x * kTile;
  float sums[4][4] = {};

  for (int first = 0; first < k; first += kTile) {
    for (int i = 16 * y + x; i < kTile * kChunks; i += 256) {
      const int row = i / kChunks, chunk = i % kChunks;
      a_tile[place(row, chunk)] = load_chunk(&a[(first_row + row) * k + first + chunk * kChunk]);
      b_tile[place(row, chunk)] = load_chunk(&b[(first_column + row) * k + first + chunk * kChunk]);
    }
    __syncthreads();  // the tiles are whole
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      uint4 from_a[4], from_b[4];
      for (int i = 0; i < 4; ++i) from_a[i] = a_tile[place(y + 16 * i, chunk)];
      for (int j = 0; j < 4; ++j) from_b[j] = b_tile[place(x + 16 * j, chunk)];
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) sums[i][j] = dot(from_a[i], from_b[j], sums[i][j]);
      }
    }
    __syncthreads();  // nobody reads them any more
  }

  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) d[(first_row + y + 16 * i) * n + first_column + x + 16 * j] = sums[i][j];
  }
}
