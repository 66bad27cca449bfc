// The Hopper GEMM's producer, whose warps keep the pipeline's stages full.
#pragma once

#include "kernels/gemm/async_loader.cuh"
#include "kernels/gemm_sm90/producer/gather_loader.cuh"
#include "kernels/gemm_sm90/producer/job_queue.cuh"
#include "kernels/gemm_sm90/producer/pacer.cuh"
#include "kernels/gemm_sm90/producer/packed_loader.cuh"
#include "kernels/gemm_sm90/producer/scale_loader.cuh"
#include "kernels/gemm_sm90/producer/tma_loader.cuh"

namespace raddle::detail {

/// Both operands of a job, or of its second product, for one thread.
template <const ProducerConfig& Config, bool IsSecond = false>
class JobLoader {
 public:
  RADDLE_DEVICE JobLoader(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline, const Job& job)
      : pipeline_(pipeline), work_(job.work), a_(params, pipeline, job), b_(params, pipeline, job) {
    if constexpr (IsSecond) {
      a_.take_second(params, job);
      b_.take_second(params, job);
    }
  }

  RADDLE_DEVICE void prefetch() const {
    a_.prefetch(work_);
    b_.prefetch(work_);
  }

  /// Once every stage has been filled.
  RADDLE_DEVICE void skip_what_stays() {
    if constexpr (!Config.decodes()) a_.skip_if_it_stays();
    b_.skip_if_it_stays();
  }

  /// Calls `after` with the index of each k-block that it has asked for.
  template <class After>
  RADDLE_DEVICE void load(typename Pipeline<Config.pipeline>::State& state, After after) const {
    RADDLE_NO_UNROLL
    for (int index = 0; index < work_.k_blocks(); ++index, state.advance()) {
      pipeline_.await_free(state);
      a_.leave_outside(state.stage);
      b_.leave_outside(state.stage);
      pipeline_.announce(state.stage, (kLoadsA ? a_.bytes() : 0) + (kLoadsB ? b_.bytes() : 0));
      if constexpr (kLoadsA) a_.load(work_.k_block(index), state.stage);
      if constexpr (kLoadsB) b_.load(work_.k_block(index), state.stage);
      after(index);
    }
  }

 private:
  static constexpr bool kLoadsA = !Config.is_gathered(Side::a);
  static constexpr bool kLoadsB = IsSecond || !Config.is_gathered(Side::b);

  Pipeline<Config.pipeline> pipeline_;
  Work work_;
  Conditional<Config.decodes(), PackedLoader<Config>, TmaLoader<Config, Side::a>> a_;
  TmaLoader<Config, Side::b> b_;
};

/// `job` is the first, which `jobs` has already given.
template <const ProducerConfig& Config>
RADDLE_DEVICE void produce_dense(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline, auto jobs,
                                 Job job) {
  JobLoader<Config> loader(params, pipeline, job);
  // While the kernel before this one drains, DRAM can already work. These are hints that return no data: should that
  // kernel still write the operands, it does so in L2, where the loads below will look.
  if constexpr (Config.prefetches) loader.prefetch();
  arch::wait_for_prior_grid();

  Conditional<can_be_paced(Config), Pacer, Unpaced> pacer(params);
  bool lapped = false;
  for (typename Pipeline<Config.pipeline>::State state;;) {
    const int release = jobs.done() ? max(0, job.work.k_blocks() - 1 - params.hints.release_k_blocks) : -1;
    loader.load(state, [&](int index) {
      if (index == release) arch::release_next_grid();
      pacer.step();
    });
    if (!jobs.next(job)) return pipeline.outlive_neighbours(state);
    loader = JobLoader<Config>(params, pipeline, job);
    lapped = lapped || state.parity != 0;
    if (can_keep_operands(Config) && lapped) loader.skip_what_stays();
  }
}

template <const ProducerConfig& Config>
RADDLE_DEVICE void produce_queued(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline,
                                  JobQueue<Config> jobs) {
  constexpr int kTicketLead = 6;
  arch::wait_for_prior_grid();
  arch::release_next_grid();
  typename Pipeline<Config.pipeline>::State state;
  for (Job job; jobs.next(job);) {
    const int k_blocks = job.work.end;
    if constexpr (takes_second_product(Config)) job.work.end = min(k_blocks, params.second.first_k_block);
    const int ask = max(0, job.work.k_blocks() - kTicketLead);
    JobLoader<Config>(params, pipeline, job).load(state, [&](int index) {
      if (index == ask) jobs.ask_for_next();
    });
    if constexpr (takes_second_product(Config)) {
      job.work.end = k_blocks - job.work.end;
      JobLoader<Config, true>(params, pipeline, job).load(state, [](int /*index*/) {});
    }
  }
  pipeline.outlive_neighbours(state);
}

/// Whole warps, by cp.async. `loader_for` takes a job and a k-block, and gives the function that loads that one and
/// then the following ones into a stage. The warps never wait for their copies, so the fence between these and the
/// WGMMAs falls to the consumers.
template <const ProducerConfig& Config, class Jobs, class LoaderFor>
RADDLE_DEVICE void produce_by_copies(const Pipeline<Config.pipeline>& pipeline, Jobs& jobs, LoaderFor loader_for) {
  typename Pipeline<Config.pipeline>::State state;
  for (Job job; jobs.next(job);) {
    // Work that goes round to its first k-block has two runs.
    const int turn = Config.grouped == Grouped::none ? job.work.turn : 0;
    RADDLE_NO_UNROLL
    for (int run = 0; run < (turn > 0 ? 2 : 1); ++run) {
      const int first = run == 0 ? job.work.begin + turn : 0;
      const int end = run == 0 ? job.work.end : turn;
      auto load = loader_for(job, first);
      RADDLE_NO_UNROLL
      for (int k_block = first; k_block < end; ++k_block, state.advance()) {
        pipeline.await_free(state);
        load(k_block, state.stage);
        if constexpr (Config.grouped == Grouped::pointer_array) {
          arch::arrive_after_copies_and_stores(pipeline.full(state.stage));  // unaligned lines pass through registers
        } else {
          arch::arrive_after_copies(pipeline.full(state.stage));
        }
      }
    }
  }
  arch::commit_copies();
  arch::wait_for_copies<0>();
}

template <const ProducerConfig& Config>
RADDLE_DEVICE void produce_listed(const Pipeline<Config.pipeline>& pipeline, auto jobs) {
  arch::wait_for_prior_grid();
  arch::release_next_grid();
  produce_by_copies<Config>(pipeline, jobs, [&](const Job& job, int /*first*/) {
    const AsyncLoader<kPart<MainloopConfig, Config>, Side::a, kWarpgroupSize> a(jobs.template listed<Side::a>(), job,
                                                                                jobs.epilogue().m);
    const AsyncLoader<kPart<MainloopConfig, Config>, Side::b, kWarpgroupSize> b(jobs.template listed<Side::b>(), job,
                                                                                jobs.epilogue().m);
    return [a, b, &pipeline](int k_block, int stage) {
      a.load(k_block, pipeline.data(stage));
      b.load(k_block, pipeline.data(stage));
    };
  });
}

template <const ProducerConfig& Config>
RADDLE_DEVICE void produce_gathered(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline,
                                    JobQueue<Config> jobs) {
  arch::wait_for_prior_grid();
  produce_by_copies<Config>(pipeline, jobs, [&](const Job& job, int /*first*/) {
    return [tokens = GatherLoader<Config>(params, job), &pipeline](int k_block, int stage) mutable {
      tokens.load(k_block, pipeline.data(stage));
    };
  });
}

/// Those of A, of B, or of both.
template <const ProducerConfig& Config, bool OfA, bool OfB, class Jobs>
RADDLE_DEVICE void produce_scales(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline, Jobs jobs) {
  const auto produce = [&]<int Packed>(Constant<Packed>) {
    produce_by_copies<Config>(pipeline, jobs, [&](const Job& job, int first) {
      ScaleLoader<Config, Side::a, Packed != 0> a(params, job, first);
      ScaleLoader<Config, Side::b, Packed != 0> b(params, job, first);
      return [=, &pipeline](int k_block, int stage) mutable {
        if constexpr (OfA) a.load(k_block, pipeline.scales(stage));
        if constexpr (OfB) b.load(k_block, pipeline.scales(stage));
      };
    });
  };
  arch::wait_for_prior_grid();
  if constexpr (OfA != OfB && scale_count(Config, OfA ? Side::a : Side::b) > kWarpSize) {
    const EpilogueParams& epilogue = params.gemm.epilogue;
    if ((OfA ? epilogue.a_scales : epilogue.b_scales).row_stride == 1) return produce(Constant<1>{});
  }
  produce(Constant<0>{});
}

/// `warp` counts from the first of the producer.
template <const ProducerConfig& Config>
RADDLE_DEVICE void produce(const ProducerParams& params, const Pipeline<Config.pipeline>& pipeline, int cta_rank,
                           int warp) {
  constexpr int kFirstCopyingWarp = first_copying_warp(Config);
  auto jobs = make_jobs<Config>(params, cta_rank);
  Job first;
  if constexpr (Config.grouped == Grouped::none) {
    jobs.next(first);  // no cluster is without
    first.origin = uniform_origin<Config>(first.origin);
  }
  pipeline.publish();
  if constexpr (Config.registers != 0) arch::shrink_registers<Config.registers>();

  if constexpr (Config.has_block_scales()) {
    constexpr bool kApart = copying_warps(Config) == 2;
    const auto own = make_jobs<Config>(params, cta_rank);
    if (warp == kFirstCopyingWarp) return produce_scales<Config, true, !kApart>(params, pipeline, own);
    if constexpr (kApart) {
      if (warp == kFirstCopyingWarp + 1) return produce_scales<Config, false, true>(params, pipeline, own);
    }
  } else if constexpr (Config.gathers) {
    if (warp >= kFirstCopyingWarp) return produce_gathered<Config>(params, pipeline, jobs);
  }
  if constexpr (Config.grouped == Grouped::none) {
    if (warp == 0 && arch::elect_one()) produce_dense<Config>(params, pipeline, jobs, first);
  } else if constexpr (Config.grouped == Grouped::pointer_array) {
    produce_listed<Config>(pipeline, jobs);
  } else {
    if (warp == 0 && arch::elect_one()) produce_queued<Config>(params, pipeline, jobs);
    if (warp == 1 && cta_rank == 0 && arch::elect_one()) JobQueue<Config>::dispatch(params.gemm.groups);
  }
}

}  // namespace raddle::detail
