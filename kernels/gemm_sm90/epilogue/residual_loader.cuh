// Brings a matrix that joins the accumulators into the buffer in which D is staged, a subtile at a time. A lane's own
// elements lie 8 rows apart, so reading them from global memory would take a request for every 16 bytes.
#pragma once

#include "kernels/gemm_sm90/epilogue/subtile.cuh"

namespace raddle::detail {

/// The whole warpgroup calls this. Outside D, and unless `wanted`, the subtile gets zeros.
template <const StoreConfig& Config>
RADDLE_DEVICE void load_residual(const EpilogueParams& params, TileOrigin origin, bool wanted, SharedAddress target) {
  using Part = Subtile<Config>;
  using Element = typename Part::Element;
  constexpr TileShape kShape = Config.subtile();
  constexpr int kChunks = kShape.line_bytes() / 16;
  constexpr int kLinesAtOnce = kWarpgroupSize / kChunks;
  constexpr bool kDown = Part::kColumnMajor;
  const Strided<const void>& matrix = params.residual(Config.staged);

  const int element = thread_in_warpgroup() % kChunks * (16 / kShape.element_bytes);
  const int first_line = thread_in_warpgroup() / kChunks;
  TileOrigin first = kDown ? origin.moved(element, first_line) : origin.moved(first_line, element);
  if constexpr (Config.grouped == Grouped::m_grouped) first.batch = max(first.batch, 0);
  const EpilogueInputs<kPart<ElementwiseConfig, Config>> inputs(params);
  const int lines = !wanted || !inputs.inside(first)
                        ? 0
                        : static_cast<int>(kDown ? inputs.column_end(first) - first.column : params.m - first.row);
  const Element* source = element_at<const Element>(matrix, first);
  RADDLE_UNROLL
  for (int i = 0; i < kShape.lines; i += kLinesAtOnce) {
    const int line = first_line + i;
    const int offset = kDown ? at<Part::kLayout>(element, line) : at<Part::kLayout>(line, element);
    if (i + kLinesAtOnce <= kShape.lines || line < kShape.lines) {
      arch::copy_chunk_async(target + static_cast<u32>(offset), source, i < lines);
    }
    source += kLinesAtOnce * (kDown ? matrix.column_stride : matrix.row_stride);
  }
}

}  // namespace raddle::detail
