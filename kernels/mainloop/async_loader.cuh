// The multistage kernel's loads: all of a block's threads copy a tile with cp.async, 16 bytes at a time.
#pragma once

#include "kernels/arch/arch.cuh"
#include "kernels/params.cuh"
#include "kernels/schedule/scheduler.cuh"
#include "kernels/tile/layouts.cuh"

namespace raddle::detail {

/// Loads one operand for one tile of D. A copy that crosses an edge reads only what is inside, and fills up with zeros.
template <const KernelConfig& Config, Side Which>
class AsyncLoader {
 public:
  RADDLE_DEVICE AsyncLoader(const MultistageParams& params, TileOrigin origin)
      : element_(arch::thread_index() % kCopiesPerLine * kPerCopy), line_(arch::thread_index() / kCopiesPerLine) {
    const Strided<const void>& matrix = Which == Side::a ? params.a : params.b;
    const u32 first = Which == Side::a ? origin.row : origin.column;
    const u32 extent = Which == Side::a ? params.product.epilogue.m : params.product.epilogue.n;
    const int mn = Tile::kKMajor ? line_ : element_;
    const int k = Tile::kKMajor ? element_ : line_;
    pitch_ = (Tile::kKMajor ? matrix.row_stride : matrix.column_stride) * kElementBytes;
    const i64 offset = origin.batch * matrix.batch_stride + (i64{first} + mn) * matrix.row_stride;
    source_ =
        static_cast<const char*>(matrix.data) + offset * kElementBytes + k * (Tile::kKMajor ? kElementBytes : pitch_);
    mn_left_ = static_cast<int>(extent - first) - mn;
    k_left_ = static_cast<int>(params.k) - k;
  }

  RADDLE_DEVICE void load(int step, SharedAddress stage) const {
    const int k = step * Config.tile_k;
    const int lines_left = Tile::kKMajor ? mn_left_ : k_left_ - k;
    const int bytes = larger(0, smaller(kPerCopy, Tile::kKMajor ? k_left_ - k : mn_left_)) * kElementBytes;
    const char* source = source_ + k * (Tile::kKMajor ? kElementBytes : pitch_);
    RADDLE_UNROLL
    for (int i = 0; i < kShape.lines; i += kLinesAtOnce, source += kLinesAtOnce * pitch_) {
      // The swizzle repeats every 8 lines. Saying so leaves the compiler a few addresses to keep, not one a copy.
      const int line = line_ + i % 8;
      const int offset =
          (Tile::kKMajor ? at<Tile::kLayout>(line, element_) : at<Tile::kLayout>(element_, line)) + i / 8 * 8 * kWidth;
      if (kShape.lines % kLinesAtOnce == 0 || line_ + i < kShape.lines) {
        arch::copy_async(stage + static_cast<u32>(Tile::kOffset + offset), source, i < lines_left ? bytes : 0);
      }
    }
  }

 private:
  using Tile = OperandTile<Config, Which>;
  static constexpr TileShape kShape = Tile::kShape;
  static constexpr int kWidth = kShape.width();
  static constexpr int kElementBytes = kShape.element_bytes;
  static constexpr int kPerCopy = 16 / kElementBytes;
  static constexpr int kCopiesPerLine = kShape.length / kPerCopy;
  static constexpr int kThreads = Config.warps_m * Config.warps_n * kWarpSize;
  static constexpr int kLinesAtOnce = kThreads / kCopiesPerLine;
  static_assert(kThreads % kCopiesPerLine == 0, "each thread keeps its place in the line");

  int element_;  // this thread's first copy in the tile
  int line_;
  const char* source_;  // of that copy, at step 0
  i64 pitch_;           // in bytes
  int mn_left_;         // from that copy to the edges
  int k_left_;
};

}  // namespace raddle::detail
