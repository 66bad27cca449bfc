// Accumulator's counterpart for sums in f64, which WGMMA lacks. Each warp multiplies its rows by mma.sync.
#pragma once

#include "kernels/gemm/double_mma.cuh"
#include "kernels/gemm_sm90/mainloop/wgmma_slices.cuh"

namespace raddle::detail {

template <const WgmmaConfig& Config>
class DoubleAccumulator {
 public:
  using Result = WarpgroupAcc<Config>;

  /// As Accumulator::run().
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int first_row, int /*width*/, Mainloop mainloop) {
    DoubleAccumulator accumulator(first_row);
    mainloop(accumulator);
    return accumulator.acc_;
  }

  /// Adds a stage. Calls `older_done` as soon as the stages before it have been read.
  template <class Done>
  RADDLE_DEVICE void add(SharedAddress stage, bool /*whole*/, Done older_done) {
    older_done();
    RADDLE_UNROLL
    for (int k = 0; k < Config.tile_k; k += Mma::kSliceK) Mma::multiply(acc_, Mma::load(stage, lane_, k));
    arch::sync_warp();  // one lane releases the stage for all
  }

 private:
  using Mma = DoubleMma<Config, Result>;

  RADDLE_DEVICE explicit DoubleAccumulator(int first_row)
      : lane_{first_row + arch::thread_index() % kWarpgroupSize / kWarpSize * Fragment::kRows, 0,
              arch::thread_index() % kWarpSize} {}

  Result acc_{};
  Lane lane_;
};

}  // namespace raddle::detail
