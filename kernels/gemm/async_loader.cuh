// Loads without a tensor map: many threads copy a tile with cp.async, 16 bytes or one element at a time.
#pragma once

#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/layouts.cuh"

namespace raddle::detail {

/// Loads one operand for one tile of D. A copy that crosses an edge reads only what is inside, and fills up with zeros.
template <const MainloopConfig& Config, Side Which, int Threads>
class AsyncLoader {
 public:
  /// `matrix` is A as (m, k), or B as (n, k), and the job says where its K ends. `rows` are those of D.
  RADDLE_DEVICE AsyncLoader(const Strided<const void>& matrix, const Job& job, u32 rows)
      : element_(arch::thread_index() % Threads % kCopiesPerLine * kPerCopy),
        line_(arch::thread_index() % Threads / kCopiesPerLine) {
    const u32 first = Which == Side::a ? job.origin.row : job.origin.column;
    const u32 extent = Which == Side::a ? rows : job.origin.column_end;
    const int mn = Tile::kKMajor ? line_ : element_;
    const i64 k = i64{job.k_begin} + (Tile::kKMajor ? element_ : line_);
    ld_ = (Tile::kKMajor ? matrix.row_stride : matrix.column_stride) * kElementBytes;
    const i64 offset = job.origin.batch * matrix.batch_stride + (i64{first} + mn) * matrix.row_stride;
    source_ =
        static_cast<const char*>(matrix.data) + offset * kElementBytes + k * (Tile::kKMajor ? kElementBytes : ld_);
    mn_left_ = static_cast<int>(extent - first) - mn;
    k_left_ = static_cast<int>(job.k_end - k);
    if constexpr (Config.multiplies_in_f64()) source_ = arch::opaque(source_);
  }

  /// Unless `wanted`, it reads nothing and writes zeros.
  RADDLE_DEVICE void load(int k_block, SharedAddress stage, bool wanted = true) const {
    const int k = k_block * Config.tile_k;
    const int lines_left = Tile::kKMajor ? mn_left_ : k_left_ - k;
    const int bytes = wanted ? max(0, min(kPerCopy, Tile::kKMajor ? k_left_ - k : mn_left_)) * kElementBytes : 0;
    const char* source = source_ + k * (Tile::kKMajor ? kElementBytes : ld_);
    RADDLE_UNROLL
    for (int i = 0; i < kShape.lines; i += kLinesAtOnce, source += kLinesAtOnce * ld_) {
      // The swizzle repeats every 8 lines. Saying so leaves the compiler a few addresses to keep, not one a copy.
      const int line = line_ + i % 8;
      const int offset =
          (Tile::kKMajor ? at<Tile::kLayout>(line, element_) : at<Tile::kLayout>(element_, line)) + i / 8 * 8 * kWidth;
      if (kShape.lines % kLinesAtOnce == 0 || line_ + i < kShape.lines) {
        copy(stage + static_cast<u32>(Tile::kOffset + offset), source, i < lines_left ? bytes : 0);
      }
    }
  }

 private:
  using Tile = OperandTile<Config, Which>;
  static constexpr TileShape kShape = Tile::kShape;
  static constexpr int kWidth = kShape.width();
  static constexpr int kElementBytes = kShape.element_bytes;
  static constexpr int kPerCopy = Config.unaligned ? 1 : 16 / kElementBytes;
  static constexpr int kCopiesPerLine = kShape.length / kPerCopy;
  static constexpr int kLinesAtOnce = Threads / kCopiesPerLine;
  static_assert(Threads % kCopiesPerLine == 0, "each thread keeps its place in the line");

  /// Only the GPU knows whether a list's lines are aligned. If not, they go through registers, an element at a time.
  RADDLE_DEVICE void copy(SharedAddress target, const char* source, int bytes) const {
    if constexpr (Config.unaligned) {
      arch::copy_word_async<kElementBytes>(target, source, bytes > 0);
    } else if (Config.grouped != Grouped::pointer_array ||
               ((reinterpret_cast<u64>(source_) | static_cast<u64>(ld_)) & 15) == 0) {
      arch::copy_async(target, source, bytes);
    } else {
      Vector<Bits<kElementBytes>, kPerCopy> elements{};
      RADDLE_UNROLL
      for (int i = 0; i < kPerCopy; ++i) {
        if (i * kElementBytes < bytes)
          elements[i] = arch::load_global(reinterpret_cast<const Bits<kElementBytes>*>(source) + i);
      }
      arch::store_shared(target, elements);
    }
  }

  int element_;  // this thread's first copy in the tile
  int line_;
  const char* source_;  // of that copy, at k-block 0
  i64 ld_;              // in bytes
  int mn_left_;         // from that copy to the edges
  int k_left_;
};

}  // namespace raddle::detail
