// Where elements lie, in shared memory and in a warp's registers.
#pragma once

#include "kernels/lib/tile/shape.cuh"
#include "raddle/layout/layout.hpp"

namespace raddle::detail {

using layout::at;
using layout::make_layout;
using layout::tuple;

/// (row, column) -> byte offset. The swizzle spreads 8 lines over all the banks.
constexpr layout::SwizzledLayout shared_layout(TileShape shape) {
  const layout::Layout line = make_layout(shape.lines, shape.width());
  const layout::Layout element =
      make_layout(tuple(shape.slab_length(), shape.slabs()), tuple(shape.element_bytes, shape.slab_bytes()));
  const int bits = shape.width() == 128 ? 3 : shape.width() / 32;
  return composition(layout::Swizzle(bits, 4, 3), shape.rows_are_lines ? concat(line, element) : concat(element, line));
}

/// `Config` is a MainloopConfig, or derives from one.
template <const auto& Config, Side Which>
struct OperandTile {
  static constexpr TileShape kShape = operand_shape(Config, Which);
  static constexpr layout::SwizzledLayout kLayout = shared_layout(kShape);  // (m or n, k)
  static constexpr bool kKMajor = kShape.rows_are_lines;
  static constexpr int kOffset = offset_in_stage(Config, Which);

  /// From an element's address to that of the one whose coordinates differ by an exclusive or with these constants. The
  /// two may share bits only within 8 lines of a slab, and the tile must start on a multiple of those.
  static RADDLE_DEVICE SharedAddress moved(SharedAddress element, int mn, int k) {
    constexpr u32 kSwizzled = 8 * kShape.width() - 1;
    const auto distance = static_cast<u32>(at<kLayout>(mn, k));
    return (element ^ (distance & kSwizzled)) + (distance & ~kSwizzled);
  }
};

/// A fragment is 16 x 8 accumulators, four to a lane. mma.sync and WGMMA lay it out alike.
struct Fragment {
  static constexpr int kRows = 16;
  static constexpr int kColumns = 8;
  static constexpr int kBytes = kRows * kColumns * 4;
  // (lane, value) -> row, column
  static constexpr layout::Layout kRow = make_layout(tuple(tuple(4, 8), tuple(2, 2)), tuple(tuple(0, 1), tuple(0, 8)));
  static constexpr layout::Layout kColumn =
      make_layout(tuple(tuple(4, 8), tuple(2, 2)), tuple(tuple(2, 0), tuple(1, 0)));
};

/// The line whose address a lane gives to ldmatrix or stmatrix, in a square of four 8 x 8 matrices. The matrices count
/// down first, or across first if `AcrossFirst`. `Transposed` is for memory in which the lines are columns.
template <bool Transposed, bool AcrossFirst = false>
struct MatrixLines {
  // lane -> row, column
  static constexpr layout::Layout kRow =
      make_layout(tuple(8, 2, 2), tuple(Transposed ? 0 : 1, AcrossFirst ? 0 : 8, AcrossFirst ? 8 : 0));
  static constexpr layout::Layout kColumn =
      make_layout(tuple(8, 2, 2), tuple(Transposed ? 1 : 0, AcrossFirst ? 8 : 0, AcrossFirst ? 0 : 8));
};

}  // namespace raddle::detail
