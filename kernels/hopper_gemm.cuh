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
    // A block that starts late holds up its whole launch, so different warps take the first cache misses.
    if (warp == 0 && arch::elect_one()) ring_.init();
    if (warp == 1 && arch::elect_one()) {
      arch::prefetch_tensor_map(params_.a);
      arch::prefetch_tensor_map(params_.b);
      if constexpr (Config.epilogue.d_aligned) arch::prefetch_tensor_map(params_.d);
    }

    if (warp >= kProducerWarp) {
      Scheduler scheduler(schedule_, worker_);
      Work work;
      scheduler.next(work);  // no worker is without
      const TileOrigin origin = settled(origin_of(work));
      ring_.publish();
      if constexpr (kGeometry.rebalance) arch::shrink_registers<kGeometry.producer_registers>();
      if (warp == kProducerWarp && arch::elect_one()) produce(scheduler, work, origin);
    } else {
      ring_.publish();
      if constexpr (kGeometry.rebalance) arch::grow_registers<kGeometry.consumer_registers>();
      consume(warp / 4, warp % 4);
    }
  }

 private:
  using Ring = StageRing<Config>;
  using Cursor = typename Ring::Cursor;

  static constexpr HopperGeometry kGeometry = hopper_geometry(Config);
  static constexpr bool kPingPong = Config.family == Family::pingpong;
  static constexpr bool kInOrder = !kPingPong && kGeometry.consumers > 1;
  /// Steps between the held rounds of the last tile: time enough for the round before to leave the buffer.
  static constexpr int kStepsPerHeldRound = 4;

  [[nodiscard]] RADDLE_DEVICE TileOrigin origin_of(const Work& work) const {
    return tile_origin(Config, schedule_, work.patch, member_);
  }

  /// Makes the compiler work the origin out here, where the time is free. Left alone, it waits until it needs it.
  static RADDLE_DEVICE TileOrigin settled(TileOrigin origin) {
    const auto shared = [](u32 value) { return static_cast<u32>(arch::shuffle(static_cast<int>(value), 0)); };
    return {shared(origin.row), shared(origin.column), arch::shuffle(origin.batch, 0), origin.column_end};
  }

  RADDLE_DEVICE void produce(Scheduler scheduler, Work work, TileOrigin origin) const {
    // While the kernel before this one drains, DRAM can already work. These are hints that return no data: should that
    // kernel still write the operands, it does so in L2, where the loads below will look.
    TmaLoader<Config, Side::a>(params_, ring_, origin).prefetch(work);
    TmaLoader<Config, Side::b>(params_, ring_, origin).prefetch(work);
    arch::wait_for_prior_grid();

    Cursor cursor;
    while (true) {
      const TmaLoader<Config, Side::a> a(params_, ring_, origin);
      const TmaLoader<Config, Side::b> b(params_, ring_, origin);
      const int release = scheduler.done() ? larger(0, work.steps() - 1 - params_.hints.release_steps) : -1;
      RADDLE_NO_UNROLL
      for (int index = 0; index < work.steps(); ++index, cursor.advance()) {
        ring_.acquire(cursor, a.bytes() + b.bytes());
        a.load(work.step(index), cursor.stage);
        b.load(work.step(index), cursor.stage);
        if (index == release) arch::release_next_grid();
      }
      if (!scheduler.next(work)) break;
      origin = origin_of(work);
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
    const Finisher<Config> finisher(params_.product.epilogue);

    int count = 0;
    int ordered = 0;
    for (Work work; scheduler.next(work); ++count) {
      if (kPingPong && count % 2 != consumer) {
        cursor.skip(work.steps());
        continue;
      }
      const Reducer<Config> reducer(params_.product, work, member_, team);
      const TileOrigin origin = settled(origin_of(work));
      const int width = Config.width_for(origin.columns());
      const bool outlasts_ring = work.steps() > Config.stages;
      const int lead = smaller(scheduler.done() ? 3 : 2, Config.stages - 1);
      const int held_back = kInOrder && outlasts_ring ? work.steps() - lead : -1;

      int stage = 0;  // the one that the newest batch reads
      const auto await = [&](int step) {
        if (kInOrder && step == held_back) ring_.let_pass(consumer, ordered++);
        const int next = ring_.await(cursor);
        // A step early, so that the other consumer's first WGMMA is queued by the time that this one's last ends.
        if (kPingPong && step == work.steps() - 1) ring_.pass_turn(consumer, lane.index);
        return next;
      };
      const auto sums = Accumulator<Config>::run(first_row, width, [&](Accumulator<Config>& accumulator) {
        if constexpr (kPingPong) ring_.await_turn(consumer, count / 2);
        // A flexible step is too much code to have twice.
        if constexpr (!Config.flexible()) accumulator.start(ring_.data(stage = await(0)));
        RADDLE_NO_UNROLL
        for (int step = Config.flexible() ? 0 : 1; step < work.steps(); ++step) {
          const int next = await(step);
          accumulator.add(ring_.data(next), [&] { ring_.release(stage, step > 0 ? lane.index : kWarpSize); });
          stage = next;
          // The consumers take different steps for it, so that one of them keeps the tensor cores busy.
          if (step > 2 && (step + 1 - consumer) % kStepsPerHeldRound == 0) output.send_one_held();
        }
        if (held_back > 0) ring_.has_passed(consumer, lane.index);
        output.send_all_held();
      });
      ring_.release(stage, lane.index);

      const bool ring_is_free = kPingPong && outlasts_ring && scheduler.done();
      reducer.settle(
          sums, lane, part * 4 + warp_in_group, finisher, origin,
          [&](const auto& tile) { output.store(tile, origin.moved(first_row, 0), ring_is_free); },
          [&] { output.skip(); });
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
