// A subtile of a Hopper consumer's tile: 64 rows of finished elements, on their way from registers to shared memory.
#pragma once

#include "kernels/gemm_sm90/epilogue/config.cuh"
#include "kernels/lib/epilogue/elementwise.cuh"

namespace raddle::detail {

RADDLE_DEVICE int thread_in_warpgroup() { return arch::thread_index() % kWarpgroupSize; }

template <const StoreConfig& Config>
struct Subtile {
  using Element = typename ElementwiseEpilogue<kPart<ElementwiseConfig, Config>>::Element;

  static constexpr layout::SwizzledLayout kLayout = shared_layout(Config.subtile());  // (row, column)
  static constexpr int kBytes = Config.subtile().bytes();
  static constexpr int kFragments = Config.subtile_columns() / Fragment::kColumns;
  static constexpr bool kColumnMajor = Config.d_column_major;

  typename ElementwiseEpilogue<kPart<ElementwiseConfig, Config>>::Packed fragments[kFragments];

  /// Subtiles count along the columns first. This one's part of the staged residual, if there is one, lies at
  /// `residual`.
  template <int Index, class Tile>
  RADDLE_DEVICE void finish(const Tile& tile, SharedAddress residual = 0) {
    constexpr bool kStaged = Config.staged != kNoResidual;
    constexpr int kBatch = Config.batch(Index);
    RADDLE_UNROLL
    for (int first = 0; first < kFragments; first += kBatch) {
      if constexpr (kStaged) {
        RADDLE_UNROLL
        for (int i = round_up(first, 2); i < first + kBatch; i += 2) load_pair(residual, i);
      }
      tile.template finish<kBatch, kStaged>(Index * kFragments + first, &fragments[first]);
    }
  }

  /// Writes this warp's 16 rows of a subtile.
  RADDLE_DEVICE void stage(SharedAddress subtile) const {
    if constexpr (sizeof(Element) == 2) {
      RADDLE_UNROLL
      for (int i = 0; i < kFragments; i += 2) {
        if (has_next(i)) {
          arch::store_matrices<kColumnMajor, 4>(
              line_address(subtile, i), {fragments[i][0], fragments[i][1], fragments[i + 1][0], fragments[i + 1][1]});
        } else {
          arch::store_matrices<kColumnMajor, 2>(line_address(subtile, i), fragments[i]);
        }
      }
    } else {
      RADDLE_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        const auto runs = bit_cast<Runs>(fragments[i]);
        RADDLE_UNROLL
        for (int run = 0; run < kRuns; ++run) arch::store_shared(run_address(subtile, i, run), runs[run]);
      }
    }
  }

 private:
  /// A run is those of a lane's elements of a fragment that are neighbours in memory.
  static constexpr int kRuns = kColumnMajor ? 4 : 2;
  using Run = Vector<Element, 4 / kRuns>;
  using Runs = Vector<Run, kRuns>;

  /// Of an even fragment. The first test spares the compiler a branch until it has unrolled the loops.
  static constexpr bool has_next(int fragment) { return kFragments % 2 == 0 || fragment + 1 < kFragments; }

  /// The inverse of stage(), for fragment `i` of 16-bit elements and the next.
  RADDLE_DEVICE void load_pair(SharedAddress subtile, int i) {
    const Vector<u32, 4> words = arch::load_matrices<kColumnMajor>(line_address(subtile, i));
    fragments[i] = {words[0], words[1]};
    if (has_next(i)) fragments[i + 1] = {words[2], words[3]};
  }

  static RADDLE_DEVICE int lane() { return thread_in_warpgroup() % kWarpSize; }

  static RADDLE_DEVICE SharedAddress address(SharedAddress subtile, int fragment, int row, int column) {
    const int first_row = thread_in_warpgroup() / kWarpSize * Fragment::kRows;
    return subtile + static_cast<u32>(at<kLayout>(first_row + row, column + fragment * Fragment::kColumns));
  }

  /// For ldmatrix and stmatrix, on an even fragment and the next. Without a next, this one counts twice. All of them
  /// share the lane's part of the address: the swizzle repeats every 8 lines, and is an exclusive or along one.
  /// Those are worked out where they are used: kept for the whole kernel, they would crowd the registers.
  static RADDLE_DEVICE SharedAddress line_address(SharedAddress subtile, int fragment) {
    using Lines = MatrixLines<kColumnMajor>;
    const int index = has_next(fragment) ? lane() : lane() % 16;
    const u32 first = address(0, 0, at<Lines::kRow>(index), at<Lines::kColumn>(index));
    const auto across = static_cast<u32>(at<kLayout>(0, fragment * Fragment::kColumns));
    return subtile + (kColumnMajor ? first + across : arch::opaque(first) ^ across);
  }

  static RADDLE_DEVICE SharedAddress run_address(SharedAddress subtile, int fragment, int run) {
    const int value = run * 4 / kRuns;
    return address(subtile, fragment, at<Fragment::kRow>(lane(), value), at<Fragment::kColumn>(lane(), value));
  }
};

}  // namespace raddle::detail
