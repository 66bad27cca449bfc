// What keeps the Hopper kernel's stages full.
#pragma once

#include "kernels/mainloop/async_loader.cuh"
#include "kernels/mainloop/gather_loader.cuh"
#include "kernels/mainloop/tma_loader.cuh"
#include "kernels/pipeline/job_queue.cuh"

namespace raddle::detail {

/// One thread, by TMA. Calls `after` with the index of each step that it has asked for.
template <const KernelConfig& Config, class After>
RADDLE_DEVICE void load_job(const HopperParams& params, const StageRing<Config>& ring,
                            typename StageRing<Config>::Cursor& cursor, const Job& job, After after) {
  const TmaLoader<Config, Side::a> a(params, ring, job);
  const TmaLoader<Config, Side::b> b(params, ring, job);
  RADDLE_NO_UNROLL
  for (int index = 0; index < job.work.steps(); ++index, cursor.advance()) {
    ring.acquire(cursor, a.bytes() + (Config.gathers ? 0 : b.bytes()));
    a.load(job.work.step(index), cursor.stage);
    if constexpr (!Config.gathers) b.load(job.work.step(index), cursor.stage);
    after(index);
  }
}

/// `job` is the first, which `jobs` has already given.
template <const KernelConfig& Config>
RADDLE_DEVICE void produce_dense(const HopperParams& params, const StageRing<Config>& ring, DenseJobs<Config> jobs,
                                 Job job) {
  // While the kernel before this one drains, DRAM can already work. These are hints that return no data: should that
  // kernel still write the operands, it does so in L2, where the loads below will look.
  TmaLoader<Config, Side::a>(params, ring, job).prefetch(job.work);
  TmaLoader<Config, Side::b>(params, ring, job).prefetch(job.work);
  arch::wait_for_prior_grid();

  typename StageRing<Config>::Cursor cursor;
  do {
    const int release = jobs.done() ? larger(0, job.work.steps() - 1 - params.hints.release_steps) : -1;
    load_job(params, ring, cursor, job, [&](int index) {
      if (index == release) arch::release_next_grid();
    });
  } while (jobs.next(job));
  ring.outlive_neighbours(cursor);
}

template <const KernelConfig& Config>
RADDLE_DEVICE void produce_queued(const HopperParams& params, const StageRing<Config>& ring, JobQueue<Config> jobs) {
  constexpr int kStepsForAnAnswer = 6;
  arch::wait_for_prior_grid();
  arch::release_next_grid();
  typename StageRing<Config>::Cursor cursor;
  for (Job job; jobs.next(job);) {
    const int ask = larger(0, job.work.steps() - kStepsForAnAnswer);
    load_job(params, ring, cursor, job, [&](int index) {
      if (index == ask) jobs.ask_for_next();
    });
  }
  ring.outlive_neighbours(cursor);
}

/// Whole warps, by cp.async. `loader_for` gives a job's function of the step and the stage. Each thread says that its
/// part of a stage has landed some steps after asking for it. It cannot be a whole ring ahead, since consumers release
/// a stage only once they have the next.
template <const KernelConfig& Config, class Jobs, class LoaderFor>
RADDLE_DEVICE void produce_by_copies(const StageRing<Config>& ring, Jobs& jobs, LoaderFor loader_for) {
  constexpr int kInFlight = Config.stages - 2;
  typename StageRing<Config>::Cursor asked;
  typename StageRing<Config>::Cursor landed;
  for (Job job; jobs.next(job);) {
    const auto load = loader_for(job);
    RADDLE_NO_UNROLL
    for (int step = 0; step < job.work.steps() + kInFlight; ++step) {
      if (step < job.work.steps()) {
        ring.await_free(asked);
        load(step, ring.data(asked.stage));
        asked.advance();
      }
      arch::commit_copies();
      if (step < kInFlight) continue;
      arch::wait_for_copies<kInFlight>();
      arch::fence_async_proxy();
      arch::mbarrier_arrive(ring.full(landed.stage));
      landed.advance();
    }
  }
}

template <const KernelConfig& Config>
RADDLE_DEVICE void produce_listed(const StageRing<Config>& ring, GroupJobs<Config> jobs) {
  arch::wait_for_prior_grid();
  arch::release_next_grid();
  produce_by_copies(ring, jobs, [&](const Job& job) {
    const AsyncLoader<Config, Side::a, kWarpgroupSize> a(jobs.template listed<Side::a>(), job, jobs.epilogue().m);
    const AsyncLoader<Config, Side::b, kWarpgroupSize> b(jobs.template listed<Side::b>(), job, jobs.epilogue().m);
    return [a, b](int step, SharedAddress stage) {
      a.load(step, stage);
      b.load(step, stage);
    };
  });
}

template <const KernelConfig& Config>
RADDLE_DEVICE void produce_gathered(const HopperParams& params, const StageRing<Config>& ring, JobQueue<Config> jobs) {
  arch::wait_for_prior_grid();
  produce_by_copies(ring, jobs, [&](const Job& job) {
    return [tokens = GatherLoader<Config>(params, job)](int step, SharedAddress stage) { tokens.load(step, stage); };
  });
}

}  // namespace raddle::detail
