// A consumer warpgroup of the Hopper GEMM. For each tile it runs the mainloop, adds up a split, and stores the result.
#pragma once

#include "kernels/gemm/reduction/reducer.cuh"
#include "kernels/gemm_sm90/config.cuh"
#include "kernels/gemm_sm90/epilogue/epilogue.cuh"
#include "kernels/gemm_sm90/epilogue/exponential_tile.cuh"
#include "kernels/gemm_sm90/epilogue/prefetch.cuh"
#include "kernels/gemm_sm90/mainloop/mainloop.cuh"
#include "kernels/gemm_sm90/producer/job_queue.cuh"
#include "kernels/gemm_sm90/split_sums.cuh"

namespace raddle::detail {

/// K-blocks between the deferred store stages of the last tile: time enough for the one before to leave the buffer.
inline constexpr int kDeferredInterval = 4;
/// Before a tile ends: time enough for the first subtiles of a staged C or residual to come from DRAM.
inline constexpr int kResidualLead = 5;

template <const KernelConfig& Config>
struct HopperParts {
  static constexpr HopperConfig kAll = hopper_config(Config);
  static constexpr ProducerConfig kProducer = kAll.producer;
  static constexpr WgmmaConfig kMainloop = kAll.mainloop;
  static constexpr StoreConfig kStore = kAll.store;
};

template <const KernelConfig& Config, class Parts = HopperParts<Config>>
RADDLE_DEVICE void consume(const auto& params, const Pipeline<Parts::kMainloop.pipeline>& pipeline, int cta_rank,
                           int consumer, int warp_in_group) {
  constexpr bool kPingPong = Mainloop<Parts::kMainloop>::kPingPong;
  constexpr bool kInOrder = Mainloop<Parts::kMainloop>::kInOrder;
  constexpr int kRows = Config.row_blocks() * kWgmmaRows;
  const int part = kPingPong ? 0 : consumer;
  const int first_row = part * kRows;
  const Team team{part, 1 + consumer, kWarpgroupSize, arch::thread_index() % kWarpgroupSize == 0};
  auto jobs = make_jobs<Parts::kProducer>(params, cta_rank);
  Epilogue<Parts::kStore> epilogue(params, jobs.epilogue(), consumer, warp_in_group, team.barrier);
  Mainloop<Parts::kMainloop> mainloop(pipeline, consumer);

  arch::wait_for_prior_grid();
  const ElementwiseEpilogue<kElementwiseOf<Config>> elementwise(jobs.epilogue());

  int turn = 0;
  for (Job job; next_job<Parts::kProducer>(jobs, job); ++turn) {
    const Work& work = job.work;
    if (kPingPong && turn % 2 != consumer) {
      mainloop.skip(work);
      continue;
    }
    // What follows from the lane is worked out for each tile, which spares registers. Under promotion it costs some,
    // unless a gate follows.
    const auto thread = static_cast<u32>(arch::thread_index());
    const Lane lane{
        first_row + warp_in_group * Fragment::kRows, 0,
        static_cast<int>((Config.promotes && !Config.epilogue.gated() ? thread : arch::opaque(thread)) % kWarpSize)};
    const Reducer<kPart<TileConfig, Config>, Config.can_split()> reducer(params.gemm, work, cta_rank, team);
    const TileOrigin origin = uniform_origin<Parts::kProducer>(job.origin);
    if (Config.tokens_along_m() && origin.rows() <= first_row) {
      mainloop.sit_out(work, lane.index);
      continue;
    }
    const int width = Config.width_for(origin.columns());
    prefetch_vectors<Parts::kStore>(jobs.epilogue(), origin.moved(first_row, 0));

    // The last tile's stores, and this one's loads of C, go on beside the WGMMAs.
    const bool pipeline_is_free =
        kPingPong && work.k_blocks() > Config.stages && jobs.done() && !reducer.takes_pipeline();
    const auto between = [&](int k_block) {
      // The consumers take different k-blocks for it, so that one of them keeps the tensor cores busy.
      if (k_block > 2 && (k_block + 1 - consumer) % kDeferredInterval == 0) epilogue.send_one_deferred();
      if (!kPingPong && !Config.promotes && k_block == work.k_blocks() - kResidualLead) {
        epilogue.expect_if_free(origin.moved(first_row, 0), elementwise.reads_c());
      }
    };
    const auto expect = [&] { epilogue.expect(origin.moved(first_row, 0), elementwise.reads_c(), pipeline_is_free); };
    auto acc = mainloop.run(job, {first_row, width, lane.index, turn, jobs.done()}, between, [&] {
      if constexpr (kInOrder) expect();
    });
    if constexpr (!kInOrder) expect();
    if constexpr (Config.splits_f32())
      SplitSums<kPart<MainloopConfig, Config>>(params, job, origin.moved(lane.row, 0), lane.index).finish(acc);

    const auto store = [&](const auto& tile) { epilogue.store(tile, origin.moved(first_row, 0), pipeline_is_free); };
    if constexpr (Config.epilogue.exponentiates()) {
      const ExponentialTile<Parts::kStore, WarpgroupAcc<Parts::kMainloop>> tile(
          acc, jobs.epilogue(), params.exponentials, origin.moved(lane.row, 0), lane.index);
      store(tile);
      tile.store_sums();
    } else {
      reducer.settle(acc, lane, part * 4 + warp_in_group, elementwise, origin, store, [&] { epilogue.skip(); });
    }
  }
  epilogue.close();
  elementwise.close();
  finish_prefetches();
}

}  // namespace raddle::detail
