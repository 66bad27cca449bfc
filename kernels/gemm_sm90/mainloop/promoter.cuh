// The accumulator for accurate fp8 and for split f32. The tensor cores truncate as they add, and keep only about 14
// bits of an fp8 sum. So they start afresh on each block of K, and what they give is promoted: scaled, and added to f32
// accumulators. A warpgroup waits for each of its commit groups, and promotes it while another warpgroup's runs. That
// leaves it no cycle to spare between two groups, so all its other work is done while it waits.
#pragma once

#include "kernels/gemm_sm90/mainloop/split_operands.cuh"
#include "kernels/gemm_sm90/mainloop/stage_scales.cuh"
#include "kernels/gemm_sm90/mainloop/wgmma_slices.cuh"

namespace raddle::detail {

struct NoScales {
  static RADDLE_DEVICE u32 place_of_lane(int /*first_row*/) { return 0; }
  RADDLE_DEVICE NoScales(SharedAddress /*scales*/, u32 /*own_place*/) {}
};

/// What a promoter reads of a stage.
template <const WgmmaConfig& Config>
struct ScaledStage {
  Conditional<Config.splits_f32(), SplitOperands<Config>, StageOperands<Config>> operands;
  Conditional<Config.has_block_scales(), StageScales<Config>, NoScales> scales;
};

/// A store of 16 bytes wants its registers in order, as WGMMA does. Each accumulator would then share a register bank
/// with what is added to it, which slows every promotion. So a store gets a copy, by an addition that ptxas cannot
/// drop.
template <const WgmmaConfig& Config>
struct PromotedAcc : WarpgroupAcc<Config> {
  [[nodiscard]] RADDLE_DEVICE AccFragment<float> frag_to_store(int fragment) const {
    const AccFragment<float> own = this->frag(fragment);
    const auto& [a, b, c, d] = own.values;
    return {arch::add(a, 0.0F), arch::add(b, 0.0F), arch::add(c, 0.0F), arch::add(d, 0.0F)};
  }
};

/// One warpgroup's product of its rows of a tile with `Width` columns. No commit group outlasts a call.
template <const WgmmaConfig& Config, int Width = Config.tile_n>
class Promoter {
 public:
  using Result = PromotedAcc<Config>;

  /// As Accumulator::run(). Each width has a loop of its own, since the tensor cores would wait for a choice inside it.
  template <class Mainloop>
  static RADDLE_DEVICE Result run(int /*first_row*/, int width, Mainloop mainloop) {
    Result result;
    with_width<Config.width_for(0), Config.tile_n, Config.width_step()>(width, [&]<int Chosen>(Constant<Chosen>) {
      Promoter<Config, Chosen> promoter;
      mainloop(promoter);
      result = promoter.acc();
    });
    return result;
  }

  [[nodiscard]] RADDLE_DEVICE const Result& acc() const { return acc_; }

  /// Adds a stage. Calls `early` while its first commit group runs, `late` while its last one does, and `done` as soon
  /// as the stage has been read.
  template <class Early, class Late, class Done>
  RADDLE_DEVICE void add(ScaledStage<Config> stage, Early early, Late late, Done done) {
    if constexpr (Config.splits_f32()) stage.operands.hand_over();
    const auto finish = [&]<int Group>(Constant<Group>, float* part) {
      const auto meanwhile = [&] {
        if constexpr (Group == 0) early();
        if constexpr (Group + 1 == kGroups) late();
      };
      promote<Group>(stage, part, meanwhile, [&] {
        if constexpr (Group + 1 == kGroups) done();
      });
    };
    if constexpr (Config.promotes_ahead()) {
      static_assert(kGroups == 2);
      float parts[2][Width / 2];
      issue<0>(stage, parts[0]);
      issue<1>(stage, parts[1]);
      finish(Constant<0>{}, parts[0]);
      finish(Constant<1>{}, parts[1]);
    } else {
      unrolled(Between<0, kGroups>{}, [&]<int Group>(Constant<Group> group) {
        float part[piece_of(Group).columns / 2];
        issue<Group>(stage, part);
        finish(group, part);
      });
    }
  }

 private:
  static constexpr int kRowBlocks = Config.row_blocks();
  static constexpr int kChunk = Config.promoted_chunk(Width);
  static constexpr int kChunks = ceil_div(Width, kChunk);
  static constexpr int kGroups = kChunks * kRowBlocks * Config.tile_k / Config.promotion_k();

  /// What a commit group multiplies: a block of K, 64 rows, and a chunk of columns.
  struct Piece {
    int block;
    int down;
    int first;
    int columns;
  };

  static constexpr Piece piece_of(int group) {
    const int first = group % kChunks * kChunk;
    return {group / kChunks / kRowBlocks, group / kChunks % kRowBlocks, first, min(kChunk, Width - first)};
  }

  template <int Group>
  static RADDLE_DEVICE void issue(const ScaledStage<Config>& stage, float* part) {
    constexpr Piece kPiece = piece_of(Group);
    arch::pin_registers<kPiece.columns>(part);
    arch::wgmma_fence();
    stage.operands.template multiply_block<kPiece.columns>(part, kPiece.down * kWgmmaRows, kPiece.first, kPiece.block);
    arch::wgmma_commit();
  }

  template <int Group, class Meanwhile, class Done>
  RADDLE_DEVICE void promote(const ScaledStage<Config>& stage, float* part, Meanwhile meanwhile, Done done) {
    constexpr Piece kPiece = piece_of(Group);
    constexpr int kColumns = kPiece.columns;
    float* const acc = &acc_.values[kPiece.down][kPiece.first / 2];
    const auto await = [&] {
      meanwhile();
      arch::wgmma_wait<Config.promotes_ahead() && Group == 0 ? 1 : 0>();
      arch::pin_registers<kColumns>(part);
    };

    if constexpr (Config.has_block_scales()) {
      ChunkScales<Config, kPiece.first, kColumns> factors(stage.scales, kPiece.block, kPiece.down);
      await();
      if constexpr (!StageScales<Config>::kReadsLate) done();
      RADDLE_UNROLL
      for (int i = 0; i < kColumns / 2; i += 4) {
        const AccFragment<float> frag = factors.of(i / 4);
        RADDLE_UNROLL
        for (int j = 0; j < 4; ++j) acc[i + j] = arch::multiply_add(part[i + j], frag[j], acc[i + j]);
      }
      if constexpr (StageScales<Config>::kReadsLate) done();
    } else {
      await();
      done();
      RADDLE_UNROLL
      for (int i = 0; i < kColumns / 2; ++i) acc[i] = arch::add(acc[i], part[i]);
    }
    // Or the compiler puts the additions off until after the next commit group, and needs registers for both.
    arch::pin_registers<kColumns>(acc);
  }

  Result acc_{};
};

}  // namespace raddle::detail
