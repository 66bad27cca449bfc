// DecodingAccumulator's counterpart for a few tokens. Each warp multiplies by mma.sync, which takes the same fragments
// and gives the same bits. It needs no fence and no wait, and a tile's width is chosen once a stage.
#pragma once

#include "kernels/gemm_sm90/mainloop/packed_unit.cuh"
#include "kernels/gemm_sm90/mainloop/wgmma_slices.cuh"

namespace raddle::detail {

template <const WgmmaConfig& Config>
class WarpAccumulator {
 public:
  using Result = WarpgroupAcc<Config>;

  /// As Accumulator::run().
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int first_row, int width, Mainloop mainloop) {
    WarpAccumulator accumulator(first_row, width);
    mainloop(accumulator);
    return Unit::finished(accumulator.acc_);
  }

  /// Adds a stage. Calls `older_done` as soon as the stages before it have been read.
  template <class Done>
  RADDLE_DEVICE void add(SharedAddress stage, bool /*whole*/, Done older_done) {
    Unit units[kRowBlocks][kUnits];
    RADDLE_UNROLL
    for (int i = 0; i < kRowBlocks * kUnits; ++i)
      units[i % kRowBlocks][i / kRowBlocks].load(stage, place_, i % kRowBlocks, i / kRowBlocks);
    older_done();
    with_width<Config.width_for(0), Config.tile_n, Config.width_step()>(width_, [&]<int Width>(Constant<Width>) {
      RADDLE_UNROLL
      for (int step = 0; step < kUnits * kUnitSteps; step += 2) multiply<Width>(units, stage, step);
    });
    arch::sync_warp();  // one lane releases the stage for all
  }

 private:
  using Unit = PackedUnit<Config>;
  using Tokens = OperandTile<Config, Side::b>;

  static constexpr int kRowBlocks = Config.row_blocks();
  static constexpr int kUnits = Config.tile_k / kUnitColumns;

  RADDLE_DEVICE WarpAccumulator(int first_row, int width) : place_(Unit::place_of(first_row)), width_(width) {
    const int lane = arch::thread_index() % kWarpSize;
    RADDLE_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int k = half * 2 * kStepColumns + lane / 8 * 8;
      lines_[half] = arch::opaque(static_cast<u32>(Tokens::kOffset + at<Tokens::kLayout>(lane % 8, k)));
    }
  }

  /// Two steps, since one ldmatrix brings eight tokens for both.
  template <int Width>
  RADDLE_DEVICE void multiply(const Unit (&units)[kRowBlocks][kUnits], SharedAddress stage, int first_step) {
    constexpr int kAcross = Width / Fragment::kColumns;
    const int unit = first_step / kUnitSteps;
    Vector<u32, 4> tokens[kAcross];
    RADDLE_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      // Whole groups of 8 lines and whole slabs lie outside the swizzle.
      const int offset = at<Tokens::kLayout>(j * Fragment::kColumns, unit * kUnitColumns);
      tokens[j] = arch::load_matrices<false>(stage + lines_[first_step / 2 % 2] + static_cast<u32>(offset));
    }
    RADDLE_UNROLL
    for (int i = 0; i < 2 * kRowBlocks; ++i) {
      const int block = i % kRowBlocks;
      const int step = i / kRowBlocks;
      const Vector<u32, 4> weights = units[block][unit].fragment(decoder_, first_step % kUnitSteps + step);
      RADDLE_UNROLL
      for (int j = 0; j < kAcross; ++j)
        arch::mma_sync<Config.input>(acc_.values[block] + 4 * j, weights, tokens[j][2 * step], tokens[j][2 * step + 1]);
    }
  }

  Result acc_{};
  typename Unit::Decoder decoder_;
  typename Unit::Place place_;
  u32 lines_[2];  // in a stage, of this lane's line for each half of a unit
  int width_;
};

}  // namespace raddle::detail
