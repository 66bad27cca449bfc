// The Hopper GEMM: persistent and warp-specialised. One producer thread fills a ring of stages by TMA, while consumer
// warpgroups multiply them by WGMMA. Cooperative consumers divide each tile's rows between them. Ping-pong consumers
// take whole tiles in turn, so that one multiplies while the other stores.
//
// Contract: A and B have a unit stride along the config's majors, and bases and other strides that are multiples of 16
// bytes. So has D if the config says that it is aligned, and then the length of its lines is one too. Sizes are free.
// Every piece of work has at least one step: for a K of 0 that step lies outside the tensor maps, so it reads nothing
// and multiplies zeros.
#pragma once

#include "kernels/epilogue/staged_store.cuh"
#include "kernels/mainloop/accumulator.cuh"
#include "kernels/mainloop/tma_loader.cuh"
#include "kernels/reduction/reducer.cuh"

namespace raddle::detail {

template <const KernelConfig& Config>
class HopperGemm {
 public:
  RADDLE_DEVICE explicit HopperGemm(const HopperParams& params)
      : params_(params),
        schedule_(params.product.schedule),
        worker_(arch::block_index() / Ring::kMembers),
        member_(arch::block_index() % Ring::kMembers) {}

  RADDLE_DEVICE void run() const {
    // The shuffle shows the compiler that the whole warp branches one way.
    const int warp = arch::shuffle(arch::thread_index() / kWarpSize, 0);
    constexpr int kProducerWarp = kGeometry.consumers * 4;
    if (warp == kProducerWarp && arch::elect_one()) {
      arch::prefetch_tensor_map(params_.a);
      arch::prefetch_tensor_map(params_.b);
      if constexpr (Config.epilogue.d_aligned) arch::prefetch_tensor_map(params_.d);
      ring_.init();
    }
    ring_.publish();

    if (warp >= kProducerWarp) {
      if constexpr (kGeometry.rebalance) arch::shrink_registers<kGeometry.producer_registers>();
      if (warp == kProducerWarp && arch::elect_one()) produce();
    } else {
      if constexpr (kGeometry.rebalance) arch::grow_registers<kGeometry.consumer_registers>();
      consume(warp / 4, warp % 4);
    }
  }

 private:
  using Ring = StageRing<Config>;
  using Cursor = typename Ring::Cursor;

  static constexpr HopperGeometry kGeometry = hopper_geometry(Config);
  static constexpr bool kPingPong = Config.family == Family::pingpong;
  /// Steps between the held rounds of the last tile: time enough for the round before to leave the buffer.
  static constexpr int kStepsPerHeldRound = 4;

  [[nodiscard]] RADDLE_DEVICE TileOrigin origin_of(const Work& work) const {
    return tile_origin(Config, schedule_.raster.place(work.patch), member_);
  }

  /// Makes the compiler work the origin out here, under a running batch. Left alone, it waits until the batches have
  /// finished, and the tensor cores wait with it.
  static RADDLE_DEVICE TileOrigin settled(TileOrigin origin) {
    return {static_cast<u32>(arch::shuffle(static_cast<int>(origin.row), 0)),
            static_cast<u32>(arch::shuffle(static_cast<int>(origin.column), 0)), arch::shuffle(origin.batch, 0)};
  }

  RADDLE_DEVICE void produce() const {
    Scheduler scheduler(schedule_, worker_);
    Cursor cursor;
    bool first = true;
    for (Work work; scheduler.next(work); first = false) {
      const TileOrigin origin = origin_of(work);
      const TmaLoader<Config, Side::a> a(params_, ring_, origin);
      const TmaLoader<Config, Side::b> b(params_, ring_, origin);
      if (first) {
        // While the kernel before this one drains, DRAM can already work. These are hints that return no data: should
        // that kernel still write the operands, it does so in L2, where the loads below will look.
        RADDLE_NO_UNROLL
        for (int step = work.begin; step < smaller(work.end, work.begin + Config.stages); ++step) {
          a.prefetch(step);
          b.prefetch(step);
        }
        arch::wait_for_prior_grid();
      }
      RADDLE_NO_UNROLL
      for (int step = work.begin; step < work.end; ++step, cursor.advance()) {
        ring_.acquire(cursor);
        a.load(step, cursor.stage);
        b.load(step, cursor.stage);
      }
    }
    ring_.outlive_neighbours(cursor);
  }

  RADDLE_DEVICE void consume(int consumer, int warp_in_group) const {
    const int part = kPingPong ? 0 : consumer;
    const int first_row = part * kGeometry.row_blocks * kWgmmaRows;
    const Lane lane{first_row + warp_in_group * Fragment::kRows, 0, arch::thread_index() % kWarpSize};
    const Team team{part, 1 + consumer, kWarpgroupSize, arch::thread_index() % kWarpgroupSize == 0};
    StagedStore<Config> output(params_, consumer, warp_in_group, team.barrier);
    Scheduler scheduler(schedule_, worker_);
    Cursor cursor;

    arch::wait_for_prior_grid();
    arch::release_next_grid();
    const Finisher<Config> finisher(params_.product.epilogue);

    int count = 0;
    for (Work work; scheduler.next(work); ++count) {
      if (kPingPong && count % 2 != consumer) {
        cursor.skip(work.steps());
        continue;
      }
      const Reducer<Config> reducer(params_.product, work, member_, team);
      if constexpr (kPingPong) ring_.await_turn(consumer, count / 2);

      int stage = ring_.await(cursor);  // the one that the newest batch reads
      TileOrigin origin;
      const auto sums = Accumulator<Config>::run(ring_.data(stage), first_row, [&](Accumulator<Config>& accumulator) {
        origin = settled(origin_of(work));
        RADDLE_NO_UNROLL
        for (int step = 1; step < work.steps(); ++step) {
          const int next = ring_.await(cursor);
          accumulator.add(ring_.data(next));
          accumulator.await_older_batches();
          ring_.release(stage, lane.index);
          stage = next;
          if (step % kStepsPerHeldRound == kStepsPerHeldRound - 1) output.send_one_held();
        }
        if constexpr (kPingPong) ring_.pass_turn(consumer, lane.index);
        output.send_all_held();
      });
      ring_.release(stage, lane.index);

      reducer.settle(
          sums, lane, part * 4 + warp_in_group, finisher, origin,
          [&](const auto& tile) { output.store(tile, moved(origin, first_row, 0)); }, [&] { output.skip(); });
    }
    output.close();
  }

  const HopperParams& params_;
  const TileSchedule& schedule_;
  Ring ring_;
  int worker_;
  int member_;
};

}  // namespace raddle::detail
