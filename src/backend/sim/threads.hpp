// How the running thread waits, wakes others and meets its warp. A thread that waits costs nothing until it is woken.
#pragma once

#include <bit>

#include "src/backend/sim/machine.hpp"

namespace raddle::detail::sim {

extern constinit thread_local Thread* running_thread;

/// The running thread, now at this instruction.
inline Thread& enter(const char* instruction, Site site) {
  Thread& thread = *running_thread;
  thread.actor.instruction = instruction;
  thread.actor.site = site;
  return thread;
}

/// Likewise for an instruction that older GPUs lack.
inline Thread& enter_hopper(const char* instruction, Site site) {
  Thread& thread = enter(instruction, site);
  if (const int arch = grid_of(thread).launch.gpu->arch; arch < 90) fault("needs sm_90, but runs on sm_{}", arch);
  return thread;
}

/// Makes one of the warp's ready lanes the running thread.
inline Thread& next_lane(Warp& warp) {
  const auto skipped = static_cast<u32>(std::countr_zero(std::rotr(warp.ready, static_cast<int>(warp.first_lane))));
  const u32 lane = (warp.first_lane + skipped) % kWarpSize;
  warp.ready &= ~(1U << lane);
  running_thread = warp.lanes + lane;
  return warp.lanes[lane];
}

/// Passes straight to another lane of the warp if one is ready, and else to the scheduler. It is inlined, like its
/// callers, because the processor mispredicts every return between a switch and the kernel.
[[gnu::always_inline]] inline void suspend(Thread& thread) {
  Warp& warp = *thread.warp;
  switch_context(thread.context, warp.ready != 0 ? next_lane(warp).context : grid_of(thread).scheduler);
}

inline void wait_among(std::vector<Thread*>& waiters, Thread& thread, Wait wait) {
  waiters.push_back(&thread);
  thread.wait = wait;
  suspend(thread);
}

void wake(Thread& thread);
void wake_all(std::vector<Thread*>& waiters);

/// Wakes the threads that wait for a word among these bytes to change.
void wake_word_waiters(Grid& grid, const void* address, u32 bytes);

/// Lets the warp's other lanes, other warps and TMA go first.
[[gnu::always_inline]] inline void yield(Thread& thread) {
  thread.warp->deferred |= thread.bit();
  suspend(thread);
}

/// Does so at seeded times.
void maybe_yield(Thread& thread);

[[noreturn]] void report_divergence(const Actor& other);

/// Gathers the lanes that have not exited. True in the last to arrive, which does the work of all and then calls
/// release_warp(); false in the others, after that.
[[gnu::always_inline]] inline bool meet_warp(Thread& thread) {
  Warp& warp = *thread.warp;
  if (warp.arrived == 0) {
    warp.meeting = &thread.actor;
  } else if (warp.meeting->instruction != thread.actor.instruction) {
    report_divergence(*warp.meeting);
  }
  warp.arrived |= thread.bit();
  if (warp.arrived != warp.live) {
    thread.wait.kind = Wait::Kind::warp;
    suspend(thread);
    if (warp.leader != &thread) return false;
    warp.leader = nullptr;
  }
  if (thread.block->watch) order_lanes(warp, warp.live);
  return true;
}

/// Likewise for an instruction that all 32 lanes must execute together.
[[gnu::always_inline]] inline bool meet_whole_warp(Thread& thread) {
  const Warp& warp = *thread.warp;
  if (warp.arrived != 0 && warp.meeting->site.line != thread.actor.site.line) report_divergence(*warp.meeting);
  if (!meet_warp(thread)) return false;
  if (warp.live != kAllLanes) fault("needs the whole warp, but only lanes {:#010x} have not exited", warp.live);
  return true;
}

/// Lets the warp go on, at seeded times only after others have had a turn.
void release_warp(Thread& leader);

/// Lets it go on at once. Changing warps costs cache misses, and after most instructions it could show nothing new.
inline void release_warp_now(Thread& leader) {
  leader.warp->ready |= std::exchange(leader.warp->arrived, 0) & ~leader.bit();
}

/// Takes an exiting thread out of its warp, whose other lanes may be waiting only for it.
void leave_warp(Thread& thread);

/// Block `rank` of the thread's cluster, or its own for kOwnBlock. Throws a Fault if that block is not there.
Block& reach_block(Thread& thread, int rank);

}  // namespace raddle::detail::sim
