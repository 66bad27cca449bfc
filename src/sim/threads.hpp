// How the running thread waits, wakes others and meets its warp. A thread that waits costs nothing until it is woken.
#pragma once

#include <bit>

#include "src/sim/machine.hpp"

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

/// Passes straight to another lane of the warp if one is ready, and else to the scheduler.
inline void suspend(Thread& thread) {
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

/// At seeded times, lets other warps and the copy engine go first.
void maybe_yield(Thread& thread);

[[noreturn]] void report_divergence(const Actor& other);

/// Gathers the lanes that have not exited. True in the last to arrive, which does the work of all and then calls
/// release_warp(); false in the others, after that.
inline bool meet_warp(Thread& thread) {
  Warp& warp = *thread.warp;
  if (warp.arrived == 0) {
    warp.meeting = &thread.actor;
  } else if (warp.meeting->instruction != thread.actor.instruction) {
    report_divergence(*warp.meeting);
  }
  warp.arrived |= thread.bit();
  if (warp.arrived == warp.live) return true;
  thread.wait.kind = Wait::Kind::warp;
  suspend(thread);
  if (warp.leader != &thread) return false;
  warp.leader = nullptr;
  return true;
}

/// Likewise for an instruction that all 32 lanes must execute together.
bool meet_whole_warp(Thread& thread);

void release_warp(Thread& leader);

/// Takes an exiting thread out of its warp, whose other lanes may be waiting only for it.
void leave_warp(Thread& thread);

/// Block `rank` of the thread's cluster, or its own for kOwnBlock. Throws a Fault if that block is not there.
Block& reach_block(Thread& thread, int rank);

}  // namespace raddle::detail::sim
