// The GEMM for sm_80 and later: persistent, with cp.async running several stages ahead of mma.sync.
//
// Contract: A and B have a unit stride along the config's majors, and bases and other strides that are multiples of 16
// bytes, unless the config says otherwise or they belong to a list. Sizes are free, and K may be 0. A grouped kernel
// follows the table kernel.
#pragma once

#include "kernels/gemm/async_loader.cuh"
#include "kernels/gemm/jobs.cuh"
#include "kernels/gemm/reduction/reducer.cuh"
#include "kernels/gemm_sm80/carries.cuh"

namespace raddle::detail {

template <const MainloopConfig& Config, const ElementwiseConfig& Output>
class MultistageGemm {
 public:
  RADDLE_DEVICE explicit MultistageGemm(const MultistageParams& params) : params_(params) {}

  RADDLE_DEVICE void run() const {
    const int thread = arch::thread_index();
    const int warp = thread / kWarpSize;
    const Lane lane{warp % Config.warps_m * (Config.tile_m / Config.warps_m),
                    warp / Config.warps_m * (Config.tile_n / Config.warps_n), thread % kWarpSize};
    const Team team{0, 1, kThreads, thread == 0};
    auto jobs = make_jobs();

    arch::wait_for_prior_grid();
    arch::release_next_grid();
    const ElementwiseEpilogue<Output> elementwise(jobs.epilogue());

    for (Job job; jobs.next(job);) {
      if constexpr (Config.grouped == Grouped::none) job.k_end = params_.k;
      const Reducer<kPart<TileConfig, Config>> reducer(params_.gemm, job.work, 0, team);
      const TileAcc acc = multiply(jobs, job, lane);
      const auto store = [&](const auto& tile) {
        constexpr int kBatch = min(TileAcc::kFragments, 4);
        RADDLE_UNROLL
        for (int first = 0; first < TileAcc::kFragments; first += kBatch) {
          typename ElementwiseEpilogue<Output>::Packed packed[kBatch];
          tile.template finish<kBatch>(first, packed);
          RADDLE_UNROLL
          for (int i = 0; i < kBatch; ++i)
            elementwise.store_finished(packed[i], tile.place(first + i).whole(), lane.index);
        }
      };
      reducer.settle(acc, lane, warp, elementwise, job.origin, store, [] {});
    }
  }

 private:
  using TileMma = WarpMma<Config>;
  using TileAcc = typename Carries<Config>::Totals;

  static constexpr int kThreads = Config.warps_m * Config.warps_n * kWarpSize;
  static constexpr int kAhead = Config.stages - 1;
  static constexpr int kStageBytes = stage_bytes(Config);

  static RADDLE_DEVICE SharedAddress address(int stage) {
    return arch::shared_base() + static_cast<u32>(stage * kStageBytes);
  }

  [[nodiscard]] RADDLE_DEVICE auto make_jobs() const {
    if constexpr (Config.grouped == Grouped::none) {
      return DenseJobs<Config>(params_.gemm, 0);
    } else {
      return GroupJobs<Config>(params_.gemm);
    }
  }

  template <Side Which, class Jobs>
  [[nodiscard]] RADDLE_DEVICE AsyncLoader<Config, Which, kThreads> loader(const Jobs& jobs, const Job& job) const {
    if constexpr (Config.grouped == Grouped::pointer_array) {
      return {jobs.template listed<Which>(), job, jobs.epilogue().m};
    } else {
      return {Which == Side::a ? params_.a : params_.b, job, jobs.epilogue().m};
    }
  }

  template <class Jobs>
  [[nodiscard]] RADDLE_DEVICE TileAcc multiply(const Jobs& jobs, const Job& job, Lane lane) const {
    const Work& work = job.work;
    typename TileMma::Result acc{};
    Carries<Config> carries;
    if (work.k_blocks() == 0) return carries.joined_with(acc);

    const auto a = loader<Side::a>(jobs, job);
    const auto b = loader<Side::b>(jobs, job);
    // Each k-block is compared with the end, where a counter of k-blocks left could pass zero and switch the loads back
    // on. A k-block past the end still commits its group, so that a wait always counts back the same distance. A large
    // tile's f64 products leave time between them to work out the copies, unless a branch parts the two: so there it
    // copies zeros.
    constexpr bool kAmongProducts = Config.multiplies_in_f64() && Config.tile_m * Config.tile_n >= 64 * 64;
    const auto request = [&](int k_block, int stage) {
      const bool wanted = k_block < work.k_blocks();
      if (wanted || kAmongProducts) {
        a.load(work.k_block(k_block), address(stage), wanted);
        b.load(work.k_block(k_block), address(stage), wanted);
      }
      arch::commit_copies();
    };
    // After this the next stage is whole, and every warp has its last slice of the one before in registers.
    const auto await_next_stage = [] {
      arch::wait_for_copies<kAhead - 1>();
      arch::sync_block();
    };

    RADDLE_NO_UNROLL
    for (int stage = 0; stage < kAhead; ++stage) request(stage, stage);
    await_next_stage();

    int reading = 0;
    int writing = kAhead;
    // Each load comes after the product that frees its registers. ptxas moves it up as far as spare ones allow.
    typename TileMma::Slice slice = TileMma::load(address(0), lane, 0);
    RADDLE_NO_UNROLL
    for (int k_block = 0; k_block < work.k_blocks(); ++k_block) {
      if constexpr (!kAmongProducts) request(k_block + kAhead, writing);
      carries.take_from(acc, k_block);
      RADDLE_UNROLL
      for (int k = TileMma::kSliceK; k < Config.tile_k; k += TileMma::kSliceK) {
        TileMma::multiply(acc, slice);
        if (kAmongProducts && k == TileMma::kSliceK) request(k_block + kAhead, writing);
        slice = TileMma::load(address(reading), lane, k);
      }
      await_next_stage();
      writing = reading;
      reading = reading + 1 == Config.stages ? 0 : reading + 1;
      TileMma::multiply(acc, slice);
      if (k_block + 1 < work.k_blocks()) slice = TileMma::load(address(reading), lane, 0);
    }
    if constexpr (kAmongProducts) arch::wait_for_copies<0>();
    return carries.joined_with(acc);
  }

  const MultistageParams& params_;
};

template <const KernelConfig& Config>
RADDLE_DEVICE void multistage_gemm(const MultistageParams& params) {
  MultistageGemm<kPart<MainloopConfig, Config>, kElementwiseOf<Config>>(params).run();
}

}  // namespace raddle::detail
