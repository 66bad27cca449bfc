// kernels/lib/arch/barrier.cuh.
#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"
#include "src/core/convert.hpp"

namespace raddle::detail::sim {
namespace {

constexpr int kMbarrierLimit = (1 << 20) - 1;  // of arrivals, and of bytes either way

/// An mbarrier's 8 bytes of shared memory only say where its state is, so overwriting them shows.
struct MbarrierHandle {
  u32 signature;
  u32 index;
};
constexpr u32 kMbarrierSignature = 0x7fc3ba55;

void sync_warp(Site site) {
  Thread& thread = enter("sync_warp", site);
  if (meet_warp(thread)) release_warp(thread);
}

/// A named barrier counts warps, and its waiters are their leaders.
void open_if_full(NamedBarrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived < barrier.expected) return;
  for (Thread* leader : barrier.waiters) {
    Warp& warp = *leader->warp;
    warp.results[0] = barrier.vote ? 1 : 0;
    if (leader->block->watch)
      for_each_lane(warp.live, [&](u32 lane) { watch_of(warp.lanes[lane]).known = barrier.known; });
  }
  barrier.known = {};
  barrier.arrived = 0;
  barrier.vote = false;
  wake_all(barrier.waiters);
}

bool sync_at(Thread& thread, int id, int threads, bool vote) {
  Warp& warp = *thread.warp;
  warp.offered[0] = (warp.arrived == 0 ? 0 : warp.offered[0]) | (vote ? 1 : 0);
  if (meet_warp(thread)) {
    NamedBarrier& barrier = thread.block->barriers[static_cast<std::size_t>(id)];
    const int warps = id == 0 ? thread.block->live_warps : threads / kWarpSize;
    if (barrier.arrived > 0 && barrier.expected != warps) {
      fault("expects {} threads at barrier {}, where others expect {}", threads, id, barrier.expected * kWarpSize);
    }
    barrier.expected = warps;
    barrier.vote |= warp.offered[0] != 0;
    ++barrier.arrived;
    if (thread.block->watch) barrier.known.join(watch_of(thread).known);
    barrier.waiters.push_back(&thread);
    thread.wait = {Wait::Kind::barrier, static_cast<u64>(id), 0};
    open_if_full(barrier);
    // The last warp to arrive has no head start: it has just woken itself with the others.
    warp.deferred |= std::exchange(warp.ready, 0);
    suspend(thread);
    release_warp(thread);
  }
  return warp.results[0] != 0;
}

void sync_block(Site site) { meet_block(enter("sync_block", site)); }

bool sync_threads(Site site, int id, int threads, bool vote) {
  Thread& thread = enter("sync_threads", site);
  if (id < 1 || id > 15) fault("names barrier {}, but must name 1 to 15", id);
  if (threads <= 0 || threads % kWarpSize != 0) fault("expects {} threads, which are not whole warps", threads);
  return sync_at(thread, id, threads, vote);
}

void open_if_full(Cluster& cluster) {
  if (cluster.arrived == 0 || cluster.arrived < cluster.live_threads) return;
  cluster.arrived = 0;
  ++cluster.phase;
  cluster.known.end_phase();
  wake_all(cluster.waiters);
}

void cluster_arrive(Site site) {
  Thread& thread = enter_hopper("cluster_arrive", site);
  if (thread.cluster_arrivals++ != thread.cluster_waits) fault("follows another with no cluster_wait() in between");
  ++thread.block->cluster.arrived;
  if (thread.block->watch) release(thread, thread.block->cluster.known.pending);
  open_if_full(thread.block->cluster);
}

void cluster_wait(Site site) {
  Thread& thread = enter_hopper("cluster_wait", site);
  if (++thread.cluster_waits != thread.cluster_arrivals) fault("has no cluster_arrive() before it");
  Cluster& cluster = thread.block->cluster;
  if (cluster.phase < thread.cluster_waits) wait_among(cluster.waiters, thread, {Wait::Kind::cluster, 0, 0});
  if (thread.block->watch) watch_of(thread).known.join(cluster.known.ended);
}

void mbarrier_init(Site site, SharedAddress address, int arrivals) {
  Thread& thread = enter("mbarrier_init", site);
  if (arrivals < 1 || arrivals > kMbarrierLimit) fault("asks for {} arrivals, not 1 to 2^20 - 1", arrivals);
  Block& block = *thread.block;
  write_as(block.shared.write(address, 8, block.shared.tag(thread.actor)),
           MbarrierHandle{kMbarrierSignature, static_cast<u32>(block.mbarriers.size())});
  block.mbarriers.push_back({arrivals, arrivals, 0, 0, {}, static_cast<int>(block.mbarriers.size())});
}

void mbarrier_arrive(Site site, SharedAddress address, int rank, int bytes) {
  Thread& thread =
      rank == kOwnBlock && bytes == 0 ? enter("mbarrier_arrive", site) : enter_hopper("mbarrier_arrive", site);
  maybe_yield(thread);
  Mbarrier& barrier = mbarrier_at(reach_block(thread, rank), address);
  if (bytes < 0) fault("expects {} bytes", bytes);
  if (barrier.missing_arrivals == 0) fault("is one more than the {} arrivals of this phase", barrier.arrivals);
  --barrier.missing_arrivals;
  if (thread.block->watch) release(thread, barrier.known.pending);
  deliver_bytes(barrier, -bytes);
  maybe_yield(thread);
}

void mbarrier_wait(Site site, SharedAddress address, u32 parity) {
  Thread& thread = enter_hopper("mbarrier_wait", site);
  if (parity > 1) fault("has a parity of {}, not 0 or 1", parity);
  Mbarrier& barrier = mbarrier_at(*thread.block, address);
  // A thread that sleeps through two phases misses both, as it would on the GPU.
  while (barrier.phase % 2 == parity) wait_among(barrier.waiters, thread, {Wait::Kind::mbarrier, address, 0});
  if (thread.block->watch) watch_of(thread).known.join(barrier.known.ended);
}

}  // namespace

void meet_block(Thread& thread) { sync_at(thread, 0, 0, false); }

Mbarrier& mbarrier_at(Block& block, SharedAddress address) {
  const auto handle = read_as<MbarrierHandle>(block.shared.peek(address, 8));
  if (handle.signature != kMbarrierSignature || handle.index >= block.mbarriers.size()) {
    fault("finds no mbarrier at byte {} of block {}'s shared memory: it is not initialised yet, or was overwritten",
          address - kSharedBase, block.index);
  }
  return block.mbarriers[handle.index];
}

void deliver_bytes(Mbarrier& barrier, int bytes) {
  const i64 missing = i64{barrier.missing_bytes} - bytes;
  if (std::abs(missing) > kMbarrierLimit) fault("takes an mbarrier's byte count to {}, past 2^20 - 1", missing);
  barrier.missing_bytes = static_cast<int>(missing);
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return;
  barrier.missing_arrivals = barrier.arrivals;
  ++barrier.phase;
  barrier.known.end_phase();
  wake_all(barrier.waiters);
}

void leave_barriers(Thread& thread) {
  Block& block = *thread.block;
  if (thread.warp->live == 0) {
    block.barriers[0].expected = --block.live_warps;
    open_if_full(block.barriers[0]);
  }
  --block.cluster.live_threads;
  if (thread.cluster_arrivals > block.cluster.phase) --block.cluster.arrived;
  open_if_full(block.cluster);
}

void install_barrier_instructions(Hardware& hardware) {
  hardware.sync_warp = sync_warp;
  hardware.sync_block = sync_block;
  hardware.sync_threads = sync_threads;
  hardware.cluster_arrive = cluster_arrive;
  hardware.cluster_wait = cluster_wait;
  hardware.mbarrier_init = mbarrier_init;
  hardware.mbarrier_arrive = mbarrier_arrive;
  hardware.mbarrier_wait = mbarrier_wait;
}

}  // namespace raddle::detail::sim
