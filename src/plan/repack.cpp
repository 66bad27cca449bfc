#include "src/plan/repack.hpp"

#include "kernels/geometry.cuh"

namespace raddle::detail {

KernelConfig repack_kernel(DType type, bool transposes, bool whole_words, const Gpu& gpu) {
  const int bytes = size_of(type);
  return {.family = Family::repack,
          .arch = gpu.arch,
          .input = bytes == 1   ? DType::i8
                   : bytes == 2 ? DType::bf16
                   : bytes == 4 ? DType::f32
                                : DType::i64,
          .swap_ab = transposes,
          .epilogue = EpilogueConfig{.d_aligned = whole_words}};
}

KernelConfig repack_kernel(const Input& input, const Gpu& gpu) {
  const bool transposes = runs_along_rows(input.source.value().matrix) != (input.major == Major::k);
  KernelConfig kernel = repack_kernel(input.operand.matrix.dtype, transposes, true, gpu);
  if (input.pads_groups) kernel.grouped = Grouped::depth;
  return kernel;
}

RepackTiling repack_tiling(const KernelConfig& kernel, const Matrix& source, const Matrix& target) {
  constexpr int kWords = kRepackThreads * kRepackWordsPerThread;
  RepackTiling tiling;
  if (kernel.swap_ab) {
    tiling.across = ceil_div<std::int64_t>(source.columns, transpose_tile(source.dtype));
    tiling.down = ceil_div<std::int64_t>(target.columns, transpose_tile(source.dtype));
  } else {
    // Up to 1 KB of each row, so that DRAM sees long runs and a ragged last tile wastes little; more if rows are few.
    const std::int64_t words = ceil_div<std::int64_t>(target.columns * size_of(source.dtype), 16);
    const auto widens = [&](int width) { return width < words && (width < 64 || 2 * width * source.rows <= kWords); };
    while (kernel.grouped != Grouped::none ? 16 << tiling.word_bits < kScaleBlock : widens(1 << tiling.word_bits)) {
      ++tiling.word_bits;
    }
    tiling.across = ceil_div<std::int64_t>(words, 1 << tiling.word_bits);
    tiling.down = ceil_div<std::int64_t>(source.rows, kWords >> tiling.word_bits);
  }
  tiling.tiles = tiling.across * tiling.down * source.batch;
  return tiling;
}

RepackParams repack_params(const KernelConfig& kernel, const Matrix& source, const Matrix& target) {
  const RepackTiling tiling = repack_tiling(kernel, source, target);
  RepackParams params{};
  params.source = {nullptr, source.row_stride, source.column_stride};
  params.target = {nullptr, target.row_stride, target.column_stride};
  params.rows = static_cast<u32>(source.rows);
  params.columns = static_cast<u32>(source.columns);
  params.word_bits = tiling.word_bits;
  params.tiles = static_cast<int>(tiling.tiles);
  params.tiles_across = Divisor(static_cast<int>(tiling.across));
  params.tiles_down = Divisor(static_cast<int>(tiling.down));
  if (source.batch > 1) {
    params.outer[params.outer_count++] = {Divisor(static_cast<int>(source.batch)), source.batch_stride,
                                          target.batch_stride};
  }
  return params;
}

}  // namespace raddle::detail
