// The pipeline of shared-memory stages between a block's TMA producer and its consumers.
#pragma once

#include "kernels/lib/arch/arch.cuh"
#include "kernels/lib/pipeline/config.cuh"
#include "kernels/lib/tile/config.cuh"

namespace raddle::detail {

/// A place in the ring of stages. The parity flips on each lap, as the phases of that stage's barriers do.
template <int Stages>
struct PipelineState {
  int stage = 0;
  u32 parity = 0;

  RADDLE_DEVICE void advance() {
    if (++stage == Stages) {
      stage = 0;
      parity ^= 1;
    }
  }

  RADDLE_DEVICE void skip(int k_blocks) {
    stage += k_blocks;
    parity ^= static_cast<u32>(stage / Stages) & 1;
    stage %= Stages;
  }
};

/// Each stage has two barriers. `full` waits for this block's producers and for all the stage's bytes, whoever sends
/// them. `empty` waits for one arrival from each consumer warp of every block that this block's producer writes to: the
/// blocks in its row and its column of the cluster tile.
template <PipelineConfig Config>
class Pipeline {
 public:
  using State = PipelineState<Config.stages>;

  static constexpr int kClusterCtas = Config.cluster_m * Config.cluster_n;

  RADDLE_DEVICE Pipeline() : base_(arch::shared_base()), rank_(kClusterCtas > 1 ? arch::cluster_rank() : 0) {}

  /// A copy whose address stays in a register. ptxas otherwise reads it from a slow special register for each use. The
  /// whole warp calls this.
  [[nodiscard]] RADDLE_DEVICE Pipeline pinned() const {
    Pipeline copy = *this;
    copy.base_ = static_cast<SharedAddress>(arch::shuffle(static_cast<int>(base_), 0));
    return copy;
  }

  /// One thread calls this, and then everyone calls publish().
  RADDLE_DEVICE void init() const {
    RADDLE_UNROLL
    for (int stage = 0; stage < Config.stages; ++stage) {
      arch::mbarrier_init(full(stage), Config.producer_threads);
      arch::mbarrier_init(empty(stage), kNeighbours * Config.consumer_warps);
    }
    arch::mbarrier_init(turn(0), 4);
    arch::mbarrier_init(turn(1), 4);
    arch::fence_mbarrier_init();
  }

  /// Nobody may signal a barrier, here or in a neighbour, before it is initialised.
  RADDLE_DEVICE void publish() const {
    arch::sync_block();
    if constexpr (kClusterCtas > 1) {
      arch::cluster_arrive_relaxed();
      arch::cluster_wait();
    }
  }

  [[nodiscard]] RADDLE_DEVICE SharedAddress data(int stage) const {
    return base_ + static_cast<u32>(stage * Config.stage_bytes);
  }
  [[nodiscard]] RADDLE_DEVICE SharedAddress scales(int stage) const {
    return base_ + static_cast<u32>(Config.scale_offset + stage * Config.scale_bytes);
  }
  [[nodiscard]] RADDLE_DEVICE SharedAddress full(int stage) const { return barrier(stage); }

  /// Producer: waits until the stage may be overwritten.
  RADDLE_DEVICE void await_free(State state) const { arch::mbarrier_wait(empty(state.stage), state.parity ^ 1); }

  /// Producer: says how many bytes the TMA units will bring into a free stage.
  RADDLE_DEVICE void announce(int stage, int bytes) const { arch::mbarrier_arrive_expecting(full(stage), bytes); }

  /// Producer: keeps the block alive until its neighbours' last arrivals have landed on its barriers.
  RADDLE_DEVICE void outlive_neighbours(State state) const {
    if constexpr (kClusterCtas > 1) {
      RADDLE_NO_UNROLL
      for (int i = 0; i < Config.stages; ++i, state.advance()) await_free(state);
    }
  }

  /// Consumer: waits until the state's stage is loaded, returns it, and moves on.
  RADDLE_DEVICE int await(State& state) const {
    const int stage = state.stage;
    arch::mbarrier_wait(full(stage), state.parity);
    state.advance();
    return stage;
  }

  /// Consumer warp: its WGMMAs on the stage have finished. One lane tells each neighbour.
  RADDLE_DEVICE void release(int stage, int lane) const {
    if constexpr (kClusterCtas == 1) {
      if (lane == 0) arch::mbarrier_arrive(empty(stage));
    } else {
      if (lane < kNeighbours) arch::mbarrier_arrive_at(empty(stage), neighbour(lane));
    }
  }

  /// Ping-pong consumers take the pipeline in turns. That keeps their mainloops apart, and it stops one from waiting a
  /// whole lap ahead, where a parity would be mistaken. Consumer 0 starts.
  RADDLE_DEVICE void await_turn(int consumer, int turns_taken) const {
    arch::mbarrier_wait(turn(consumer), static_cast<u32>(turns_taken + consumer + 1) & 1);
  }
  RADDLE_DEVICE void pass_turn(int consumer, int lane) const {
    if (lane == 0) arch::mbarrier_arrive(turn(consumer ^ 1));
  }

  /// Cooperative consumers that do not promote end a tile one after the other: each holds back its last k-blocks until
  /// the one before it has issued all of its own. One then multiplies while the other stores. A tile that is ordered so
  /// must be longer than the pipeline, or the first consumer could get two tiles ahead, where a parity would be
  /// mistaken.
  RADDLE_DEVICE void let_pass(int consumer, int tiles_ordered) const {
    if (consumer > 0) arch::mbarrier_wait(turn(consumer - 1), static_cast<u32>(tiles_ordered) & 1);
  }
  RADDLE_DEVICE void has_passed(int consumer, int lane) const {
    if (lane == 0 && consumer + 1 < Config.consumer_warps / 4) arch::mbarrier_arrive(turn(consumer));
  }

  /// This block's place among those that share its tile of an operand, and their ranks as a mask.
  template <Side Which>
  [[nodiscard]] RADDLE_DEVICE int multicast_index() const {
    return Which == Side::a ? rank_ % kClusterCtas / Config.cluster_m : rank_ % Config.cluster_m;
  }
  template <Side Which>
  [[nodiscard]] RADDLE_DEVICE u16 multicast_ranks() const {
    constexpr int kStride = Which == Side::a ? Config.cluster_m : 1;
    int mask = 0;
    RADDLE_UNROLL
    for (int i = 0; i < (Which == Side::a ? Config.cluster_n : Config.cluster_m); ++i) mask |= 1 << (i * kStride);
    return static_cast<u16>(mask << (rank_ - multicast_index<Which>() * kStride));
  }

 private:
  static constexpr int kNeighbours = Config.cluster_m + Config.cluster_n - 1;  // this block among them

  [[nodiscard]] RADDLE_DEVICE SharedAddress barrier(int index) const {
    return base_ + static_cast<u32>(Config.barrier_offset + 8 * index);
  }
  [[nodiscard]] RADDLE_DEVICE SharedAddress empty(int stage) const { return barrier(Config.stages + stage); }
  [[nodiscard]] RADDLE_DEVICE SharedAddress turn(int consumer) const { return barrier(2 * Config.stages + consumer); }

  /// The ranks of this block's column, and then of the rest of its row.
  [[nodiscard]] RADDLE_DEVICE int neighbour(int index) const {
    if (index < Config.cluster_m) return rank_ - multicast_index<Side::b>() + index;
    const int own = multicast_index<Side::a>();
    return rank_ + ((own + index - Config.cluster_m + 1) % Config.cluster_n - own) * Config.cluster_m;
  }

  SharedAddress base_;
  int rank_;
};

}  // namespace raddle::detail
