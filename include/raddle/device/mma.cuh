// The tensor cores as one warp uses them: cp.async, ldmatrix and mma.sync.
#pragma once

#include "kernels/lib/tile/accumulators.cuh"
#include "raddle/device/barriers.cuh"
#include "raddle/device/tile.cuh"

namespace raddle::device {

using detail::arch::commit_copies, detail::arch::copy_async, detail::arch::wait_for_copies;
using detail::arch::load_matrices, detail::arch::mma_sync, detail::arch::store_matrices;

/// A lane's part of `Down` x `Across` fragments of 16 x 8 sums. `values[i]` has four for each fragment of row i, and
/// the rows of fragments are `RowStep` apart.
template <class T, int Down, int Across, int RowStep = 16>
using Accumulators = detail::Accumulators<T, Down, Across, RowStep>;

/// The A operand of mma_sync(): 16 rows of a SharedTile of 16-bit elements, and 16 of its columns.
template <class Tile>
RADDLE_DEVICE Vector<unsigned, 4> load_a_fragment(SharedAddress tile, int row, int k) {
  using Lines = detail::MatrixLines<false>;
  return load_matrices<false>(
      Tile::address(tile, row + at<Lines::kRow>(lane_index()), k + at<Lines::kColumn>(lane_index())));
}

/// Two B operands: words 0 and 1 are for the first 8 of the 16 rows, and words 2 and 3 for the others.
template <class Tile>
RADDLE_DEVICE Vector<unsigned, 4> load_b_fragments(SharedAddress tile, int row, int k) {
  using Lines = detail::MatrixLines<false, true>;
  return load_matrices<false>(
      Tile::address(tile, row + at<Lines::kRow>(lane_index()), k + at<Lines::kColumn>(lane_index())));
}

}  // namespace raddle::device
