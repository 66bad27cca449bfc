// From a warp's accumulators to global memory.
#pragma once

#include "kernels/lib/epilogue/activation.cuh"
#include "raddle/device/mma.cuh"
#include "raddle/device/tma.cuh"

namespace raddle::device {

using detail::activate, detail::arch::pack_pair;
using raddle::Activation;

/// Calls `visit(row, column, first, second)` for each two neighbours in a row of the lane's accumulators. The place
/// counts from the warp's first.
template <class Sums, class Visit>
RADDLE_DEVICE void for_each_pair(Sums& sums, Visit visit) {
  using detail::Fragment;
  RADDLE_UNROLL
  for (int fragment = 0; fragment < Sums::kFragments; ++fragment) {
    RADDLE_UNROLL
    for (int value = 0; value < 4; value += 2) {
      visit(Sums::row(fragment) + at<Fragment::kRow>(lane_index(), value),
            Sums::column(fragment) + at<Fragment::kColumn>(lane_index(), value), sums.data(fragment)[value],
            sums.data(fragment)[value + 1]);
    }
  }
}

/// Rounds a warp's accumulators to a 16-bit type, and has TMA store them in the background. The tensor map has boxes of
/// 16 x 64 under the 128-byte swizzle. Each warp needs kBytes of its own, from a multiple of 1024.
template <DType Type, int Buffers = 2>
class TileStore {
  using Box = SharedTile<Type, 16, 64>;
  static_assert(size_of(Type) == 2);

 public:
  static constexpr int kBytes = Buffers * Box::kBytes;

  RADDLE_DEVICE TileStore(const TensorMap& map, SharedAddress buffers) : map_(map), buffers_(buffers) {}

  /// The whole warp calls this, with the place of its first accumulator in the tensor.
  template <int Down, int Across, int RowStep>
  RADDLE_DEVICE void operator()(const Accumulators<float, Down, Across, RowStep>& sums, int row, int column) {
    static_assert(Across % 8 == 0, "the accumulators are whole boxes of 64 columns");
    RADDLE_UNROLL
    for (int down = 0; down < Down; ++down) {
      RADDLE_UNROLL
      for (int across = 0; across < Across; across += 8) {
        store_box(&sums.values[down][4 * across], row + down * RowStep, column + 8 * across);
      }
    }
  }

  /// The whole warp calls this before it exits.
  RADDLE_DEVICE void finish() const {
    if (elect_one()) wait_for_tma_reads<0>();
  }

 private:
  RADDLE_DEVICE void store_box(const float* sums, int row, int column) {
    using Lines = detail::MatrixLines<false>;
    const SharedAddress box = buffers_ + static_cast<SharedAddress>(next_ * Box::kBytes);
    next_ = (next_ + 1) % Buffers;
    if (elect_one()) wait_for_tma_reads<Buffers - 1>();  // the store that last used this buffer
    detail::arch::sync_warp();
    RADDLE_UNROLL
    for (int square = 0; square < 4; ++square) {
      Vector<unsigned, 4> words;
      RADDLE_UNROLL
      for (int i = 0; i < 4; ++i) words[i] = pack_pair<Type>(sums[8 * square + 2 * i], sums[8 * square + 2 * i + 1]);
      store_matrices<false>(
          Box::address(box, at<Lines::kRow>(lane_index()), 16 * square + at<Lines::kColumn>(lane_index())), words);
    }
    fence_async_proxy();  // TMA sees shared memory by another way than the lanes
    detail::arch::sync_warp();
    if (elect_one()) {
      tma_store(map_, box, column, row);
      commit_tma_stores();
    }
  }

  const TensorMap& map_;
  SharedAddress buffers_;
  int next_ = 0;
};

}  // namespace raddle::device
