// A ring of stages in shared memory, which one thread fills by TMA while other warps consume them.
#pragma once

#include "kernels/lib/pipeline/pipeline.cuh"
#include "raddle/device/barriers.cuh"
#include "raddle/device/tile.cuh"

namespace raddle::device {

/// It takes the first kBytes of dynamic shared memory. `ConsumerWarps` read each stage. In a cluster of `Blocks`, each
/// block's producer may write to the stages of all. Every thread walks the ring with a copy of its own, so a thread
/// that produces must not also consume.
template <int Stages, int StageBytes, int ConsumerWarps, int Blocks = 1>
class Pipeline {
  static constexpr detail::PipelineConfig kConfig{.stages = Stages,
                                                  .cluster_m = Blocks,
                                                  .consumer_warps = ConsumerWarps,
                                                  .stage_bytes = StageBytes,
                                                  .barrier_offset = Stages * StageBytes};

 public:
  static constexpr int kBytes = detail::round_up(Stages * StageBytes + kConfig.barrier_bytes(), 1024);

  struct Stage {
    SharedAddress data;
    SharedAddress barrier;  ///< For the loads into it.
  };

  /// Every thread of the cluster constructs it, once.
  RADDLE_DEVICE Pipeline() {
    if (detail::arch::thread_index() == 0) ring_.init();
    ring_.publish();
  }

  /// Producer: waits until the next stage is free. It is full once StageBytes have landed in it, from any block.
  RADDLE_DEVICE Stage acquire() {
    const int stage = next_.stage;
    ring_.await_free(next_);
    ring_.announce(stage, StageBytes);
    next_.advance();
    return {ring_.data(stage), ring_.full(stage)};
  }

  /// Producer: keeps the block alive until the other blocks have released its last stages.
  RADDLE_DEVICE void finish() const { ring_.outlive_neighbours(next_); }

  /// Consumer: waits until the next stage is full.
  RADDLE_DEVICE SharedAddress await() { return ring_.data(ring_.await(next_)); }

  /// Consumer warp: it has finished with the oldest stage that it holds.
  RADDLE_DEVICE void release() {
    ring_.release(oldest_.stage, lane_index());
    oldest_.advance();
  }

  /// Consumer: passes over stages that are another's.
  RADDLE_DEVICE void skip(int stages) {
    next_.skip(stages);
    oldest_ = next_;
  }

  /// Two consumer warpgroups take the ring in turns, 0 first. `turns_taken` counts that consumer's own.
  RADDLE_DEVICE void await_turn(int consumer, int turns_taken) const { ring_.await_turn(consumer, turns_taken); }
  RADDLE_DEVICE void pass_turn(int consumer) const { ring_.pass_turn(consumer, lane_index()); }

 private:
  detail::Pipeline<kConfig> ring_;
  detail::PipelineState<Stages> next_;
  detail::PipelineState<Stages> oldest_;
};

}  // namespace raddle::device
