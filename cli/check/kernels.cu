// The GPU's side of measuring. It shares nothing with the kernels that it checks. Any number of blocks of
// kCheckThreads threads may run each check.
#include "cli/check/data.cuh"
#include "cli/check/reference.cuh"

namespace raddle::detail::cli {

constexpr int kSide = 16;                       // a block's threads form a square, and hold this much of K at a time
constexpr int kOwned = kReferenceTile / kSide;  // each owns this many rows and columns, kSide apart
static_assert(kSide * kSide == kCheckThreads);

RADDLE_DEVICE void multiply_tile(const GemmJob& job, i64 batch, i64 first_row, i64 first_column) {
  __shared__ double a[kReferenceTile][kSide + 1];  // padded, so that a column lies in different banks
  __shared__ double b[kReferenceTile][kSide + 1];
  const int down = static_cast<int>(threadIdx.x) / kSide;
  const int across = static_cast<int>(threadIdx.x) % kSide;
  double sums[kOwned][kOwned] = {};
  for (i64 k = across; k - across < job.k; k += kSide) {
    RADDLE_NO_UNROLL
    for (int row = down; row < kReferenceTile; row += kSide) {
      a[row][across] = first_row + row < job.m && k < job.k ? job.a.at(batch, first_row + row, k) : 0;
      b[row][across] = first_column + row < job.n && k < job.k ? job.b.at(batch, first_column + row, k) : 0;
    }
    __syncthreads();
    RADDLE_NO_UNROLL
    for (int depth = 0; depth < kSide; ++depth) {
      RADDLE_UNROLL
      for (int own = 0; own < kOwned * kOwned; ++own) {
        const int i = own / kOwned;
        const int j = own % kOwned;
        sums[i][j] += a[down + i * kSide][depth] * b[across + j * kSide][depth];
      }
    }
    __syncthreads();
  }
  RADDLE_UNROLL
  for (int own = 0; own < kOwned * kOwned; ++own) {
    const i64 row = first_row + (down + own / kOwned * kSide);
    const i64 column = first_column + (across + own % kOwned * kSide);
    if (row < job.m && column < job.n) job.sum(batch, row, column) = sums[own / kOwned][own % kOwned];
  }
}

RADDLE_DEVICE i64 first_index() { return static_cast<i64>(blockIdx.x) * kCheckThreads + threadIdx.x; }
RADDLE_DEVICE i64 index_step() { return static_cast<i64>(gridDim.x) * kCheckThreads; }

extern "C" __global__ void __launch_bounds__(kCheckThreads) check_fill(const FillJob job) {
  for (i64 index = first_index(); index < job.count; index += index_step()) fill_element(job, index);
}

extern "C" __global__ void __launch_bounds__(kCheckThreads) check_multiply(const GemmJob job) {
  const i64 down = ceil_div<i64>(job.m, kReferenceTile);
  const i64 across = ceil_div<i64>(job.n, kReferenceTile);
  for (i64 tile = blockIdx.x; tile < down * across * job.batch; tile += gridDim.x) {
    multiply_tile(job, tile / across / down, tile / across % down * kReferenceTile, tile % across * kReferenceTile);
  }
}

// Unless it is told that one block an SM will do, ptxas spills here to fit more.
extern "C" __global__ void __launch_bounds__(kCheckThreads, 1) check_compare(const GemmJob job) {
  __shared__ Tally tallies[kCheckThreads];
  Tally own{};
  for (i64 index = first_index(); index < job.elements(); index += index_step()) own.add(compare_element(job, index));
  tallies[threadIdx.x] = own;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int thread = 1; thread < kCheckThreads; ++thread) own.add(tallies[thread]);
  job.tallies[blockIdx.x] = own;
}

extern "C" __global__ void foreign(u32* counter) { ++*counter; }

}  // namespace raddle::detail::cli
