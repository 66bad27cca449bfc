// WGMMA, made safe. While a commit group is in flight the tensor cores own its registers, and touching them is
// undefined. So the accumulators do not exist for a kernel until every commit group has finished: Accumulator::run()
// returns them.
#pragma once

#include "kernels/gemm_sm90/mainloop/wgmma_slices.cuh"

namespace raddle::detail {

/// One warpgroup's product of its rows of a tile with all of the columns.
template <const WgmmaConfig& Config>
class Accumulator {
  static constexpr int kRowBlocks = Config.row_blocks();

 public:
  using Result = WarpgroupAcc<Config>;

  /// Calls `mainloop` with an accumulator for the rows from `first_row` of A's tile and for `width` columns, to which
  /// it adds at least one stage. Then waits for all of them, and returns the accumulators.
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int first_row, int width, Mainloop mainloop) {
    Accumulator accumulator(first_row, width);
    mainloop(accumulator);
    arch::wgmma_wait<0>();
    accumulator.pin();
    return accumulator.acc_;
  }

  /// Starts on the first stage, if the width is fixed.
  RADDLE_DEVICE void start(SharedAddress stage) {
    static_assert(!Config.dynamic_n());
    issue<Config.tile_n, 0, kSlices>({stage, first_row_}, true);
  }

  /// Adds a stage, or the first half of it if the rest is known to be zeros. Calls `older_done` as soon as the stages
  /// before it have been read.
  template <class Done>
  RADDLE_DEVICE void add(SharedAddress stage, bool whole, Done older_done) {
    const Operands operands(stage, first_row_);
    with_width<Config.width_for(0), Config.tile_n, Config.width_step()>(
        width_, [&](auto width) { add(operands, whole, older_done, width); });
  }

  /// Likewise, where the caller has chosen among the widths.
  template <class Done, int Width>
  RADDLE_DEVICE void add(SharedAddress stage, bool whole, Done older_done, Constant<Width> width) {
    add(Operands(stage, first_row_), whole, older_done, width);
  }

  Accumulator(const Accumulator&) = delete;
  Accumulator& operator=(const Accumulator&) = delete;

 private:
  using Operands = StageOperands<Config>;

  static constexpr int kSliceK = Operands::kSliceK;
  static constexpr int kSlices = Config.tile_k / kSliceK;
  static constexpr int kEarlySlices = kSlices / 2;

  /// ptxas must see where the accumulators begin, or it keeps the last tile's alive all through its epilogue. With a
  /// fixed width the first WGMMA overwrites them. A dynamic one would cover only some.
  RADDLE_DEVICE Accumulator(int first_row, int width) : first_row_(first_row), width_(width) {
    if constexpr (Config.dynamic_n()) {
      acc_ = {};
      pin();
    }
  }

  template <class Done, int Width>
  RADDLE_DEVICE void add(const Operands& operands, bool whole, Done older_done, Constant<Width> /*width*/) {
    issue<Width, 0, kEarlySlices>(operands, false);
    arch::wgmma_wait<1>();
    older_done();
    if (whole) issue<Width, kEarlySlices, kSlices>(operands, false);
  }

  /// One commit group: the slices [First, Last) of a stage.
  template <int Width, int First, int Last>
  RADDLE_DEVICE void issue(const Operands& operands, bool overwrite) {
    arch::wgmma_fence();
    RADDLE_UNROLL
    for (int k = First * kSliceK; k < Last * kSliceK; k += kSliceK) {
      RADDLE_UNROLL
      for (int block = 0; block < kRowBlocks; ++block) {
        operands.template multiply<Width>(acc_.values[block], block * kWgmmaRows, 0, k, !overwrite || k > 0);
      }
    }
    arch::wgmma_commit();
  }

  /// Stops the compiler from moving any use of the accumulators across this point.
  RADDLE_DEVICE void pin() {
    RADDLE_UNROLL
    for (auto& block : acc_.values) arch::pin_registers<Config.tile_n>(block);
  }

  Result acc_;
  int first_row_;
  int width_;
};

}  // namespace raddle::detail
