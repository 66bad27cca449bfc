// The loop of the kernels that work on whole rows: a block takes a piece of a row, and a thread eight elements of it.
#pragma once

#include "kernels/lib/moe/pairs.cuh"
#include "kernels/lib/tile/vector8.cuh"

namespace raddle::detail {

/// Calls `visit` with the place of each of this thread's vectors, and the count of elements from there on, which may be
/// 0: whole warps make every call.
template <class Visit>
RADDLE_DEVICE void visit_vectors(u32 first_row, u32 rows, u32 columns, Visit visit) {
  const auto block = static_cast<u32>(arch::block_index());
  const auto blocks = static_cast<u32>(arch::block_count());
  const u32 across = min(max(pieces_of_row(columns), 1U), blocks);
  const u32 down = blocks / across;
  for (u32 row = block / across < down ? first_row + block / across : rows; row < rows; row += down) {
    RADDLE_NO_UNROLL
    for (u32 piece = block % across; piece < pieces_of_row(columns); piece += across) {
      const u32 column = piece * kCombineColumns + static_cast<u32>(arch::thread_index() * kVectorWidth);
      visit(TileOrigin{row, column}, count_from(column, columns));
    }
  }
}

}  // namespace raddle::detail
