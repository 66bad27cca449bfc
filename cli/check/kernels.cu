// The GPU's side of verification. It shares nothing with the kernels that it checks. Any number of blocks of
// kCheckThreads threads may run each of these.
#include "cli/check/arithmetic.cuh"

namespace raddle::detail::cli {

constexpr int kDepth = 16;                      // of K, in shared memory at a time
constexpr int kSide = 16;                       // a block's threads form a square
constexpr int kOwned = kReferenceTile / kSide;  // each owns this many rows and columns, kSide apart
constexpr int kLoads = kReferenceTile * kDepth / kCheckThreads;
static_assert(kSide * kSide == kCheckThreads);

/// Padded so that stores along K hit different banks.
using Panel = double[kDepth][kReferenceTile + 1];

/// The part of A, or of B's transpose, from a tile's first row and first K onwards.
struct Corner {
  i64 offset;
  i64 row_stride;
  i64 k_stride;
  i64 rows;
  i64 depth;
};

template <class Word>
RADDLE_DEVICE void load_panel_of(const Strided& operand, const Corner& corner, Panel& panel) {
  // Neighbouring threads read neighbouring elements.
  const bool along_k = corner.k_stride == 1;
  const int thread = static_cast<int>(threadIdx.x);
  const int row = along_k ? thread / kDepth : thread % kReferenceTile;
  const int k = along_k ? thread % kDepth : thread / kReferenceTile;
  const int row_step = along_k ? kCheckThreads / kDepth : 0;
  const int k_step = along_k ? 0 : kCheckThreads / kReferenceTile;

  const i64 first = corner.offset + row * corner.row_stride + k * corner.k_stride;
  const i64 step = row_step * corner.row_stride + k_step * corner.k_stride;
  Conditional<sizeof(Word) == 8, u64, u32> bits[kLoads];
  RADDLE_UNROLL
  for (int i = 0; i < kLoads; ++i) {
    const bool inside = row + i * row_step < corner.rows && k + i * k_step < corner.depth;
    bits[i] = inside ? static_cast<const Word*>(operand.data)[first + i * step] : 0U;
  }
  RADDLE_UNROLL
  for (int i = 0; i < kLoads; ++i) panel[k + i * k_step][row + i * row_step] = decode(operand.type, bits[i]);
}

RADDLE_DEVICE void load_panel(const Strided& operand, const Corner& corner, Panel& panel) {
  if (size_of(operand.type) == 1) {
    load_panel_of<u8>(operand, corner, panel);
  } else if (size_of(operand.type) == 2) {
    load_panel_of<u16>(operand, corner, panel);
  } else if (size_of(operand.type) == 4) {
    load_panel_of<u32>(operand, corner, panel);
  } else {
    load_panel_of<u64>(operand, corner, panel);
  }
}

/// Each of the first threads takes a row, of which there are `rows` in all.
RADDLE_DEVICE void scale_panel(const Factors& scales, i64 batch, i64 first_row, i64 rows, i64 k, Panel& panel) {
  static_assert(kScaleBlock % kDepth == 0);
  const int row = static_cast<int>(threadIdx.x);
  if (row >= kReferenceTile || first_row + row >= rows) return;
  const double scale = scales.at(batch, first_row + row, k);
  RADDLE_NO_UNROLL
  for (auto& line : panel) line[row] *= scale;
}

RADDLE_DEVICE void multiply_tile(const ReferenceJob& job, i64 batch, i64 row, i64 column, Panel& a, Panel& b) {
  const int own_row = static_cast<int>(threadIdx.x) / kSide;
  const int own_column = static_cast<int>(threadIdx.x) % kSide;
  double sums[kOwned][kOwned] = {};
  for (i64 k = 0; k < job.k; k += kDepth) {
    load_panel(job.a, {job.a.offset(batch, row, k), job.a.row_stride, job.a.column_stride, job.m - row, job.k - k}, a);
    load_panel(job.b,
               {job.b.offset(batch, k, column), job.b.column_stride, job.b.row_stride, job.n - column, job.k - k}, b);
    __syncthreads();
    if (job.a_scales.grid.data != nullptr) {
      scale_panel(job.a_scales, batch, row, job.m, k, a);
      scale_panel(job.b_scales, batch, column, job.n, k, b);
      __syncthreads();
    }
    RADDLE_NO_UNROLL
    for (int depth = 0; depth < kDepth; ++depth) {
      RADDLE_UNROLL
      for (int i = 0; i < kOwned; ++i) {
        RADDLE_UNROLL
        for (int j = 0; j < kOwned; ++j) sums[i][j] += a[depth][own_row + i * kSide] * b[depth][own_column + j * kSide];
      }
    }
    __syncthreads();
  }
  RADDLE_UNROLL
  for (int i = 0; i < kOwned; ++i) {
    RADDLE_UNROLL
    for (int j = 0; j < kOwned; ++j) {
      const i64 m = row + (own_row + i * kSide);
      const i64 n = column + (own_column + j * kSide);
      if (m < job.m && n < job.n) static_cast<double*>(job.d.data)[job.d.offset(batch, m, n)] = sums[i][j];
    }
  }
}

RADDLE_DEVICE i64 first_index() { return static_cast<i64>(blockIdx.x) * kCheckThreads + threadIdx.x; }
RADDLE_DEVICE i64 index_step() { return static_cast<i64>(gridDim.x) * kCheckThreads; }

extern "C" __global__ void __launch_bounds__(kCheckThreads) check_fill(const FillJob job) {
  for (i64 index = first_index(); index < job.target.count; index += index_step()) fill_element(job, index);
}

extern "C" __global__ void __launch_bounds__(kCheckThreads) check_multiply(const ReferenceJob job) {
  __shared__ Panel a;
  __shared__ Panel b;
  const i64 down = ceil_div<i64>(job.m, kReferenceTile);
  const i64 across = ceil_div<i64>(job.n, kReferenceTile);
  for (i64 tile = blockIdx.x; tile < down * across * job.batch; tile += gridDim.x) {
    multiply_tile(job, tile / across / down, tile / across % down * kReferenceTile, tile % across * kReferenceTile, a,
                  b);
  }
}

extern "C" __global__ void __launch_bounds__(kCheckThreads) check_finish(const ReferenceJob job) {
  for (i64 index = first_index(); index < job.batch * job.m * job.n; index += index_step()) finish_element(job, index);
}

// Unless it is told that one block an SM will do, ptxas spills here to fit more.
extern "C" __global__ void __launch_bounds__(kCheckThreads, 1) check_compare(const CompareJob job) {
  Tally own;
  for (i64 index = first_index(); index < job.result.count; index += index_step()) compare_element(job, index, own);
  if (own.peak != 0) atomicMax(&job.total->peak, own.peak);
  if (own.least_peak != 0) atomicMax(&job.total->least_peak, own.least_peak);
  if (own.overflows != 0) atomicOr(&job.total->overflows, own.overflows);
  if (own.wrong == 0) return;
  atomicAdd(&job.total->wrong, own.wrong);
  atomicMax(&job.total->last, own.last);
}

}  // namespace raddle::detail::cli
