#include "src/backend/sim/threads.hpp"

#include <utility>

namespace raddle::detail::sim {

constinit thread_local Thread* running_thread = nullptr;

namespace {

bool gives_way(Thread& thread) {
  Grid& grid = grid_of(thread);
  return (grid.random() & grid.yield_mask) == 0;
}

}  // namespace

void wake(Thread& thread) {
  Warp& warp = *thread.warp;
  warp.ready |= thread.bit();
  if (!std::exchange(warp.queued, true)) grid_of(thread).ready.push_back(&warp);
}

void wake_all(std::vector<Thread*>& waiters) {
  for (Thread* waiter : waiters) wake(*waiter);
  waiters.clear();
}

void wake_word_waiters(Grid& grid, const void* address, u32 bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(address);
  std::erase_if(grid.word_waiters, [&](Thread* waiter) {
    const bool touched = waiter->wait.object < first + bytes && first < waiter->wait.object + 8;
    if (touched) wake(*waiter);
    return touched;
  });
}

void maybe_yield(Thread& thread) {
  if (gives_way(thread)) yield(thread);
}

void report_divergence(const Actor& other) {
  fault("needs the whole warp, but another lane is at {}", describe(other));
}

void release_warp(Thread& leader) {
  if (!gives_way(leader)) return release_warp_now(leader);
  leader.warp->deferred |= std::exchange(leader.warp->arrived, 0);
  suspend(leader);
}

void leave_warp(Thread& thread) {
  Warp& warp = *thread.warp;
  warp.live &= ~thread.bit();
  if (warp.live == 0 || warp.arrived != warp.live) return;
  warp.leader = warp.lanes + std::countr_zero(warp.live);
  wake(*warp.leader);
}

Block& reach_block(Thread& thread, int rank) {
  if (rank == kOwnBlock) return *thread.block;
  auto& blocks = thread.block->cluster.blocks;
  if (rank < 0 || rank >= std::ssize(blocks)) fault("names rank {} in a cluster of {}", rank, blocks.size());
  Block& peer = blocks[static_cast<std::size_t>(rank)];
  if (peer.live_threads == 0) {
    fault("reaches block {}, which exited while a peer could still reach it; its last thread was {}", peer.index,
          place_of(peer.last_to_exit));
  }
  return peer;
}

}  // namespace raddle::detail::sim
