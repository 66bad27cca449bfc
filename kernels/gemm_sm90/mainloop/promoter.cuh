// The accumulator for accurate fp8. The tensor cores keep only about 14 bits of an fp8 sum, so they start afresh on
// each block of K, and what they give is promoted: scaled, and added to f32 accumulators. A warpgroup waits for each of
// its commit groups, and promotes it while another warpgroup's runs.
#pragma once

#include "kernels/gemm_sm90/mainloop/chunk_scales.cuh"
#include "kernels/gemm_sm90/mainloop/wgmma_slices.cuh"

namespace raddle::detail {

/// What a promoter reads of a stage.
template <const WgmmaConfig& Config>
struct ScaledStage {
  StageOperands<Config> operands;
  SharedAddress scales;
};

/// One warpgroup's product of its rows of a tile with `Width` columns. No commit group outlasts a call.
template <const WgmmaConfig& Config, int Width = Config.tile_n>
class Promoter {
 public:
  using Result = WarpgroupAcc<Config>;

  /// As Accumulator::run(). Each width has a loop of its own, since the tensor cores would wait for a choice inside it.
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int first_row, int width, Mainloop mainloop) {
    Result result;
    with_width<Config.width_for(0), Config.tile_n, Config.width_step()>(width, [&]<int Chosen>(Constant<Chosen>) {
      Promoter<Config, Chosen> promoter(first_row);
      mainloop(promoter);
      result = promoter.acc();
    });
    return result;
  }

  RADDLE_DEVICE explicit Promoter(int first_row) : first_row_(first_row) {}

  [[nodiscard]] RADDLE_DEVICE const Result& acc() const { return acc_; }

  /// Adds a stage. Calls `meanwhile` while its last commit group runs, and `done` as soon as it and its scales have
  /// been read.
  template <class Meanwhile, class Done>
  RADDLE_DEVICE void add(ScaledStage<Config> stage, Meanwhile meanwhile, Done done) {
    constexpr int kGroups = kChunks * kRowBlocks * Config.tile_k / kScaleBlock;
    unrolled(Between<0, kGroups>{}, [&]<int Group>(Constant<Group>) {
      constexpr int kFirst = Group % kChunks * kChunk;
      constexpr int kColumns = min(kChunk, Width - kFirst);
      const int down = Group / kChunks % kRowBlocks;
      const int block = Group / kChunks / kRowBlocks;
      if constexpr (Group + 1 == kGroups) {
        promote<kFirst, kColumns>(stage, block, down, meanwhile, done);
      } else {
        const auto nothing = [] {};
        promote<kFirst, kColumns>(stage, block, down, nothing, nothing);
      }
    });
  }

 private:
  static constexpr int kRowBlocks = Config.row_blocks();
  static constexpr int kChunk = Config.promoted_chunk(Width);
  static constexpr int kChunks = ceil_div(Width, kChunk);

  template <int First, int Columns, class Meanwhile, class Done>
  RADDLE_DEVICE void promote(const ScaledStage<Config>& stage, int block, int down, Meanwhile meanwhile, Done done) {
    float part[Columns / 2];
    float* const acc = &acc_.values[down][First / 2];
    arch::pin_registers<Columns>(part);
    arch::wgmma_fence();
    RADDLE_UNROLL
    for (int k = 0; k < kScaleBlock; k += StageOperands<Config>::kSliceK) {
      stage.operands.template multiply<Columns>(part, down * kWgmmaRows, First, block * kScaleBlock + k, k > 0);
    }
    arch::wgmma_commit();
    meanwhile();
    const auto await = [&] {
      arch::wgmma_wait<0>();
      arch::pin_registers<Columns>(part);
    };

    if constexpr (Config.has_block_scales()) {
      using Scales = ChunkScales<Config, First, Columns>;
      constexpr u32 kBlockBytes = scale_block_bytes(Config);
      Scales factors(stage.scales + static_cast<u32>(block) * kBlockBytes, first_row_ + down * kWgmmaRows);
      await();
      if constexpr (!Scales::kReadsLate) done();
      RADDLE_UNROLL
      for (int i = 0; i < Columns / 2; i += 4) {
        const AccFragment<float> frag = factors.of(i / 4);
        RADDLE_UNROLL
        for (int j = 0; j < 4; ++j) acc[i + j] = arch::multiply_add(part[i + j], frag[j], acc[i + j]);
      }
      if constexpr (Scales::kReadsLate) {
        arch::sync_warp();  // one lane speaks for all
        done();
      }
    } else {
      await();
      done();
      RADDLE_UNROLL
      for (int i = 0; i < Columns / 2; ++i) acc[i] = arch::add(acc[i], part[i]);
    }
    // Or the compiler puts the additions off until after the next commit group, and needs registers for both.
    arch::pin_registers<Columns>(acc);
  }

  Result acc_{};
  int first_row_;
};

}  // namespace raddle::detail
