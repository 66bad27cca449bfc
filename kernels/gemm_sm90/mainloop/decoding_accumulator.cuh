// Accumulator's counterpart for packed weights, which reach WGMMA through registers. A warpgroup decodes one commit
// group's fragments while the tensor cores read the last one's, so it has two sets of them.
#pragma once

#include "kernels/gemm_sm90/mainloop/packed_unit.cuh"
#include "kernels/gemm_sm90/mainloop/wgmma_slices.cuh"

namespace raddle::detail {

template <const WgmmaConfig& Config>
class DecodingAccumulator {
 public:
  using Result = WarpgroupAcc<Config>;

  /// As Accumulator::run().
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int first_row, int width, Mainloop mainloop) {
    DecodingAccumulator accumulator(first_row, width);
    mainloop(accumulator);
    arch::wgmma_wait<0>();
    accumulator.pin();
    return Unit::finished(accumulator.acc_);
  }

  /// Adds a stage. Calls `older_done` as soon as the stages before it have been read.
  template <class Done>
  RADDLE_DEVICE void add(SharedAddress stage, bool /*whole*/, Done older_done) {
    // No load can pass a wait, so they all come first.
    Unit units[kUnits];
    RADDLE_UNROLL
    for (int i = 0; i < kUnits; ++i) units[i].load(stage, place_, i % kRowBlocks, i / kRowBlocks);
    const MatrixDescriptor<OperandTile<Config, Side::b>> tokens(stage, 0);

    unrolled(Between<0, kUnits * kUnitSteps / kSteps>{}, [&]<int Group>(Constant<Group>) {
      constexpr int kUnit = Group * kSteps / kUnitSteps;
      constexpr int kFirstStep = Group * kSteps % kUnitSteps;
      Vector<u32, 4>* const fragments = fragments_[Group % 2];
      RADDLE_UNROLL
      for (int i = 0; i < kSteps; ++i) fragments[i] = pinned(units[kUnit].fragment(decoder_, kFirstStep + i));
      with_width<Config.width_for(0), Config.tile_n, Config.width_step()>(width_, [&]<int Width>(Constant<Width>) {
        arch::wgmma_fence();
        RADDLE_UNROLL
        for (int i = 0; i < kSteps; ++i) {
          const int k = kUnit / kRowBlocks * kUnitColumns + (kFirstStep + i) * kStepColumns;
          arch::wgmma_from_registers<Config.input, Width>(acc_.values[kUnit % kRowBlocks], fragments[i],
                                                          tokens.moved(0, k));
        }
        arch::wgmma_commit();
        arch::wgmma_wait<1>();
      });
      if constexpr (Group == 0) older_done();
    });
  }

  DecodingAccumulator(const DecodingAccumulator&) = delete;
  DecodingAccumulator& operator=(const DecodingAccumulator&) = delete;

 private:
  using Unit = PackedUnit<Config>;

  static constexpr int kRowBlocks = Config.row_blocks();
  static constexpr int kUnits = kRowBlocks * Config.tile_k / kUnitColumns;
  /// Of a commit group. A stage has an even number of those, so each starts with the same set of fragments.
  static constexpr int kSteps = kUnits % 2 == 0 ? kUnitSteps : kUnitSteps / 2;

  RADDLE_DEVICE DecodingAccumulator(int first_row, int width) : place_(Unit::place_of(first_row)), width_(width) {
    pin();
  }

  /// Whatever writes a fragment must come before the fence.
  static RADDLE_DEVICE Vector<u32, 4> pinned(Vector<u32, 4> words) {
    return {arch::opaque(words[0]), arch::opaque(words[1]), arch::opaque(words[2]), arch::opaque(words[3])};
  }

  RADDLE_DEVICE void pin() {
    RADDLE_UNROLL
    for (auto& block : acc_.values) arch::pin_registers<Config.tile_n>(block);
  }

  Result acc_{};
  Vector<u32, 4> fragments_[2][kSteps]{};
  typename Unit::Decoder decoder_;
  typename Unit::Place place_;
  int width_;
};

}  // namespace raddle::detail
