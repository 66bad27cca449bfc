// From a subtile in shared memory to D.
#pragma once

#include "kernels/gemm_sm90/epilogue/subtile.cuh"

namespace raddle::detail {

/// One thread calls this. TMA clips the subtile at the edges of D.
template <const StoreConfig& Config>
RADDLE_DEVICE void store_by_tma(const StoreParams& params, SharedAddress subtile, TileOrigin origin) {
  constexpr TileShape kShape = Config.subtile();
  const int z = Config.grouped == Grouped::none ? origin.batch : origin.batch * params.d_batch_step;
  RADDLE_UNROLL
  for (int slab = 0; slab < kShape.slabs(); ++slab) {
    const u32 x = (Config.d_column_major ? origin.row : origin.column) + static_cast<u32>(slab * kShape.slab_length());
    const u32 y = Config.d_column_major ? origin.column : origin.row;
    if (static_cast<int>(x | y) < 0) continue;  // past the edge of the largest D, where TMA would see a negative index
    const SharedAddress source = subtile + static_cast<u32>(slab * kShape.slab_bytes());
    if constexpr (Config.columns_end_early || Config.rows_end_early) {
      arch::tma_store_until(params.d, source, static_cast<int>(x), static_cast<int>(y), z,
                            static_cast<int>(Config.columns_end_early ? origin.column_end : origin.row_end));
    } else {
      arch::tma_store(params.d, source, static_cast<int>(x), static_cast<int>(y), z);
    }
  }
}

/// Neighbouring threads take neighbouring elements of a line, so their stores merge.
template <const StoreConfig& Config>
RADDLE_DEVICE void store_by_threads(const EpilogueParams& epilogue, SharedAddress subtile, TileOrigin origin) {
  using Part = Subtile<Config>;
  using Element = typename Part::Element;
  constexpr TileShape kShape = Config.subtile();
  constexpr int kLinesAtOnce = kWarpgroupSize / kShape.length;
  const int element = thread_in_warpgroup() % kShape.length;
  const int first_line = thread_in_warpgroup() / kShape.length;
  const TileOrigin first =
      Config.d_column_major ? origin.moved(element, first_line) : origin.moved(first_line, element);
  const u32 column_end = Config.columns_end_early ? origin.column_end : epilogue.n;
  if (first.row >= epilogue.m || first.column >= column_end) return;

  const u32 lines_left = Config.d_column_major ? column_end - first.column : epilogue.m - first.row;
  const i64 stride = kLinesAtOnce * (Config.d_column_major ? epilogue.d.column_stride : epilogue.d.row_stride);
  Element* target = element_at<Element>(epilogue.d, first);
  RADDLE_UNROLL
  for (int i = 0; i < kShape.lines; i += kLinesAtOnce, target += stride) {
    // The swizzle repeats every 8 lines. Saying so leaves the compiler a few addresses to keep, not one a line.
    const int line = first_line + i % 8;
    const int offset = (Config.d_column_major ? at<Part::kLayout>(element, line) : at<Part::kLayout>(line, element)) +
                       i / 8 * 8 * kShape.width();
    const auto value = arch::load_shared<Element>(subtile + static_cast<u32>(offset));
    if (static_cast<u32>(i) < lines_left) arch::store_global(target, value);
  }
}

}  // namespace raddle::detail
