// Grouped tiles differ in width and depth, so clusters draw them as they become free. One thread of a cluster, the
// dispatcher, draws a ticket, looks it up, and posts the cluster tile to every block's shared memory.
#pragma once

#include "kernels/gemm/jobs.cuh"
#include "kernels/gemm_sm90/producer/config.cuh"
#include "kernels/lib/tile/elements.cuh"

namespace raddle::detail {

/// A ring of kQueueSlots cluster tiles, each with a barrier, and one more barrier at which the producer asks for the
/// next. Nobody says that a slot is free. The producer asks only for the job after its own, the stages keep it within
/// one pipeline of every consumer, and a job has at least one k-block: so nobody can be a whole queue behind.
template <const ProducerConfig& Config>
class JobQueue {
 public:
  RADDLE_DEVICE JobQueue(const EpilogueParams& epilogue, int cta_rank) : epilogue_(epilogue), cta_rank_(cta_rank) {}

  /// One thread calls this, before the pipeline's barriers are published.
  static RADDLE_DEVICE void init() {
    RADDLE_UNROLL
    for (int slot = 0; slot <= kQueueSlots; ++slot) arch::mbarrier_init(barrier(slot), 1);
  }

  /// The dispatcher's whole life. A cluster's first ticket is its own number.
  static RADDLE_DEVICE void dispatch(const GroupTable& table) {
    const auto clusters = static_cast<u32>(arch::block_count() / kClusterCtas);
    arch::wait_for_prior_grid();
    auto ticket = static_cast<u32>(arch::block_index() / kClusterCtas);
    RADDLE_NO_UNROLL
    for (u32 count = 0;; ++count) {
      const GroupTile cluster_tile = find_tile<kPart<MainloopConfig, Config>>(table, ticket);
      post(bit_cast<Words>(cluster_tile), static_cast<int>(count % kQueueSlots));
      if (cluster_tile.group == kEndOfTable) return;
      arch::mbarrier_wait(barrier(kQueueSlots), count & 1);
      ticket = clusters + static_cast<u32>(arch::atomic_add(table.tickets_taken, 1));
    }
  }

  /// The producer calls this once a job, as late as leaves time for the answer: a ticket that is drawn early is kept
  /// from a cluster that would be free sooner.
  RADDLE_DEVICE void ask_for_next() const {
    if (cta_rank_ == 0) arch::mbarrier_arrive(barrier(kQueueSlots));
  }

  RADDLE_DEVICE bool next(Job& job) {
    const int slot = static_cast<int>(count_ % kQueueSlots);
    arch::mbarrier_wait(barrier(slot), count_++ / kQueueSlots & 1);
    const Words words{{arch::load_shared<Word>(address(slot)), arch::load_shared<Word>(address(slot) + 16)}};
    return make_job<kPart<MainloopConfig, Config>>(bit_cast<GroupTile>(words), cta_rank_, job);
  }
  [[nodiscard]] constexpr bool done() const { return false; }
  [[nodiscard]] constexpr const EpilogueParams& epilogue() const { return epilogue_; }

 private:
  using Word = Vector<u32, 4>;
  struct Words {
    Word words[2];
  };

  static constexpr int kClusterCtas = Config.cluster_size();
  static constexpr int kOffset = Config.queue_offset;
  static_assert(kClusterCtas <= 2 && Config.stages + 4 <= kQueueSlots);

  static RADDLE_DEVICE SharedAddress address(int slot) {
    return arch::shared_base() + static_cast<u32>(kOffset + slot * 32);
  }
  static RADDLE_DEVICE SharedAddress barrier(int slot) { return address(kQueueSlots) + static_cast<u32>(slot * 8); }

  static RADDLE_DEVICE void post(const Words& cluster_tile, int slot) {
    arch::store_shared(address(slot), cluster_tile.words[0]);
    arch::store_shared(address(slot) + 16, cluster_tile.words[1]);
    arch::mbarrier_arrive(barrier(slot));
    if constexpr (kClusterCtas > 1)
      arch::send_to_block(address(slot), cluster_tile.words[0], cluster_tile.words[1], barrier(slot), 1);
  }

  const EpilogueParams& epilogue_;
  int cta_rank_;
  u32 count_ = 0;
};

/// The tiles of a block. Each role walks the same sequence with an object of its own.
template <const ProducerConfig& Config>
RADDLE_DEVICE auto make_jobs(const ProducerParams& params, int cta_rank) {
  if constexpr (Config.grouped == Grouped::none) {
    return DenseJobs<kPart<MainloopConfig, Config>>(params.gemm, cta_rank);
  } else if constexpr (Config.grouped == Grouped::pointer_array) {
    return GroupJobs<kPart<MainloopConfig, Config>>(params.gemm);
  } else {
    return JobQueue<Config>(params.gemm.epilogue, cta_rank);
  }
}

template <const ProducerConfig& Config>
RADDLE_DEVICE TileOrigin uniform_origin(TileOrigin origin) {
  return {uniform(origin.row), uniform(origin.column), uniform(origin.batch),
          Config.grouped == Grouped::none ? origin.column_end : uniform(origin.column_end),
          Config.tokens_along_m() ? uniform(origin.row_end) : 0};
}

/// jobs.next(), for a whole warp.
template <const ProducerConfig& Config, class Jobs>
RADDLE_DEVICE bool next_job(Jobs& jobs, Job& job) {
  if constexpr (Config.grouped == Grouped::none) return jobs.next(job);
  const bool found = uniform(jobs.next(job));
  job.work.end = uniform(job.work.end);
  return found;
}

}  // namespace raddle::detail
