// The Hopper GEMM's mainloop: a consumer warpgroup takes stages from the pipeline and multiplies them by WGMMA.
#pragma once

#include "kernels/gemm_sm90/mainloop/accumulator.cuh"
#include "kernels/gemm_sm90/mainloop/decoding_accumulator.cuh"
#include "kernels/gemm_sm90/mainloop/double_accumulator.cuh"
#include "kernels/gemm_sm90/mainloop/promoter.cuh"
#include "kernels/gemm_sm90/mainloop/warp_accumulator.cuh"
#include "kernels/lib/pipeline/pipeline.cuh"
#include "kernels/lib/schedule/scheduler.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

/// A consumer's part of one tile.
struct ConsumerTile {
  int first_row;
  int width;
  int lane;
  int turn;      // counts the block's tiles, of which a ping-pong consumer takes every other
  bool is_last;  // of the block's
};

template <const WgmmaConfig& Config>
class Mainloop {
 public:
  static constexpr bool kPingPong = Config.family == Family::pingpong;
  /// Whether the consumers end a tile one after the other, so that one's epilogue overlaps another's last WGMMAs. A
  /// lone consumer that promotes would leave the tensor cores idle half of the time, and so would one that decodes for
  /// few tokens.
  static constexpr bool kInOrder =
      !kPingPong && Config.consumers() > 1 && !Config.promotes && !(Config.decodes() && Config.tile_n <= 64);

  RADDLE_DEVICE Mainloop(const Pipeline<Config.pipeline>& pipeline, int consumer)
      : pipeline_(Config.promotes || Config.decodes() || Config.multiplies_in_f64() ? pipeline.pinned() : pipeline),
        consumer_(consumer) {}

  /// Passes over a tile of the other ping-pong consumer.
  RADDLE_DEVICE void skip(const Work& work) { state_.skip(work.k_blocks()); }

  /// For a consumer that has no row of a cooperative tile. It leaves the tensor cores to the others.
  RADDLE_DEVICE void sit_out(const Work& work, int lane) {
    RADDLE_NO_UNROLL
    for (int k_block = 0; k_block < work.k_blocks(); ++k_block) release(pipeline_.await(state_), lane);
  }

  /// Returns the accumulators. It calls `between` with each k-block that it has issued, and `issued` after the last.
  template <class Between, class Issued>
  RADDLE_DEVICE auto run(const Job& job, const ConsumerTile& tile, Between between, Issued issued) {
    const int k_blocks = job.work.k_blocks();
    const int lead = min(tile.is_last ? 3 : 2, Config.stages - 1);
    const int held_back = kInOrder && k_blocks > Config.stages ? k_blocks - lead : -1;
    // A group's K may end in the first half of its last k-block.
    const int last_half = Config.grouped == Grouped::k_grouped
                              ? uniform((static_cast<int>(job.k_end - job.k_begin) - 1) / (Config.tile_k / 2))
                              : 0;
    const auto await = [&](int k_block) {
      if (kInOrder && k_block == held_back) pipeline_.let_pass(consumer_, ordered_++);
      const int next = pipeline_.await(state_);
      if constexpr ((Config.gathers && !Config.multiplies_by_warp()) || Config.grouped == Grouped::pointer_array)
        arch::fence_async_proxy();  // for cp.async
      // A k-block early, so that the other consumer's first WGMMA is queued by the time that this one's last ends.
      if (kPingPong && k_block == k_blocks - 1) pipeline_.pass_turn(consumer_, tile.lane);
      return next;
    };

    int stage = 0;  // the one that the newest commit group reads
    const auto acc = TileMma::run(tile.first_row, tile.width, [&](auto& mma) {
      if constexpr (kPingPong) pipeline_.await_turn(consumer_, tile.turn / 2);
      if constexpr (Config.promotes) {
        stage = promote_all(mma, k_blocks, tile, await, between);
      } else if constexpr (Config.loops_by_width) {
        with_width<Config.width_for(0), Config.tile_n, Config.width_step()>(tile.width, [&](auto width) {
          stage = accumulate_all(mma, k_blocks, last_half, tile.lane, await, between, width);
        });
      } else {
        stage = accumulate_all(mma, k_blocks, last_half, tile.lane, await, between);
      }
      if (held_back > 0) pipeline_.has_passed(consumer_, tile.lane);
      issued();
    });
    if constexpr (!Config.promotes || kReleasesLate) release(stage, tile.lane);
    return acc;
  }

 private:
  using DecodingMma = Conditional<Config.multiplies_by_warp(), WarpAccumulator<Config>, DecodingAccumulator<Config>>;
  using PlainMma = Conditional<Config.multiplies_in_f64(), DoubleAccumulator<Config>, Accumulator<Config>>;
  using TileMma = Conditional<Config.promotes, Promoter<Config>, Conditional<Config.decodes(), DecodingMma, PlainMma>>;
  /// Whether a promoted stage is released during the next one's first commit group. That pays only where another group
  /// hides the wait for the stage after.
  static constexpr bool kReleasesLate = Config.promotes && !Config.dynamic_n() &&
                                        Config.promoted_chunk(Config.tile_n) < Config.row_blocks() * Config.tile_n;

  /// Returns the last stage, which the tensor cores are still reading.
  template <class Await, class Between>
  RADDLE_DEVICE int accumulate_all(TileMma& mma, int k_blocks, int last_half, int lane, Await await, Between between,
                                   auto... width) const {
    int stage = 0;
    // With a dynamic N, a decoder or f64 sums, a k-block is too much code to have twice.
    constexpr bool kStartsApart = !Config.dynamic_n() && !Config.decodes() && !Config.multiplies_in_f64();
    if constexpr (kStartsApart) mma.start(pipeline_.data(stage = await(0)));
    RADDLE_NO_UNROLL
    for (int k_block = kStartsApart ? 1 : 0; k_block < k_blocks; ++k_block) {
      const int next = await(k_block);
      mma.add(
          pipeline_.data(next), Config.grouped != Grouped::k_grouped || 2 * k_block != last_half,
          [&] { pipeline_.release(stage, k_block > 0 ? lane : kWarpSize); }, width...);
      stage = next;
      between(k_block);
    }
    return stage;
  }

  /// Likewise. Tensor cores idle between commit groups, so the next stage is awaited while a group runs.
  template <class OneWidth, class Await, class Between>
  RADDLE_DEVICE int promote_all(OneWidth& mma, int k_blocks, const ConsumerTile& tile, Await await,
                                Between between) const {
    int stage = 0;
    int spent = 0;
    const u32 own_scales = decltype(ScaledStage<Config>::scales)::place_of_lane(tile.first_row);
    const auto take = [&](int k_block) {
      stage = await(k_block);
      return ScaledStage<Config>{{pipeline_.data(stage), tile.first_row}, {pipeline_.scales(stage), own_scales}};
    };
    ScaledStage<Config> next = take(0);
    RADDLE_NO_UNROLL
    for (int k_block = 0; k_block < k_blocks; ++k_block) {
      const auto release_spent = [&] {
        if (kReleasesLate && k_block > 0) release(spent, tile.lane);
        spent = stage;
      };
      const auto take_next = [&] {
        if (k_block + 1 < k_blocks) next = take(k_block + 1);
      };
      mma.add(next, release_spent, take_next, [&] {
        if constexpr (!kReleasesLate) release(spent, tile.lane);
      });
      between(k_block);
    }
    return stage;
  }

  RADDLE_DEVICE void release(int stage, int lane) const {
    if constexpr (Config.has_block_scales()) arch::sync_warp();  // one lane speaks for all that read the scales
    pipeline_.release(stage, lane);
  }

  Pipeline<Config.pipeline> pipeline_;
  int consumer_;
  typename Pipeline<Config.pipeline>::State state_;
  int ordered_ = 0;  // tiles that the consumers have ended in order
};

}  // namespace raddle::detail
