// The built-in indices, barriers and warp-wide functions of plain CUDA C++.
#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"
#include "src/backend/sim/user_library.hpp"

namespace raddle::detail::sim {
namespace {

/// What a shuffle reads from a lane that takes no part. CUDA leaves it undefined, but well-known reductions add it.
constexpr u64 kAbsentLane = 0;

Index3 built_in(BuiltIn which) {
  const Actor& actor = running_thread->actor;
  switch (which) {
    case BuiltIn::thread_index:
      return coordinates_of(actor.thread, actor.naming->block);
    case BuiltIn::block_index:
      return coordinates_of(actor.block, actor.naming->grid);
    case BuiltIn::block_size:
      return actor.naming->block;
    case BuiltIn::grid_size:
      return actor.naming->grid;
    case BuiltIn::lane:
      break;
  }
  return {running_thread->lane, 0, 0};
}

[[noreturn]] void report_skipped_barrier(const Actor& finished) {
  fault("is a divergent barrier: {} runs to the kernel's end without reaching it", thread_of(finished));
}

/// A compiler may copy a barrier, so two at different addresses are one if the text has them at one place.
int sync_all_threads(Site site, int identity, bool vote) {
  Thread& thread = enter("__syncthreads()", site);
  BlockWatch& watch = *thread.block->watch;
  if (watch.finished) report_skipped_barrier(*watch.finished);
  watch_of(thread).returned = false;
  BlockBarrier& barrier = watch.barrier;
  const int number = ++watch_of(thread).block_barriers;
  int& votes = barrier.votes[static_cast<std::size_t>(number % 2)];
  if (number > barrier.number) {
    barrier = {number, identity, thread.actor, barrier.votes};
    votes = 0;
  } else if (site != barrier.first.site &&
             (identity != barrier.identity || line_of(thread.actor) != line_of(barrier.first))) {
    fault("is a divergent barrier: {} waits at another, at {}", thread_of(barrier.first), line_of(barrier.first));
  }
  votes += vote ? 1 : 0;
  meet_block(thread);
  return votes;
}

WarpWatch& warp_watch_of(const Thread& thread) {
  return thread.block->watch->warps[static_cast<std::size_t>(thread.actor.thread / kWarpSize)];
}

u64 result_of(const Warp& warp, u32 lanes, const ThreadWatch& own) {
  if (own.exchange == Exchange::shuffle) {
    return (lanes >> own.source_lane & 1) != 0 ? watch_of(warp.lanes[own.source_lane]).offered : kAbsentLane;
  }
  u64 bits = 0;
  if (own.exchange == Exchange::sync) return bits;
  for_each_lane(lanes, [&](u32 lane) {
    const u64 offered = watch_of(warp.lanes[lane]).offered;
    if (own.exchange == Exchange::ballot ? offered != 0 : offered == own.offered) bits |= u64{1} << lane;
  });
  return bits;
}

/// Carries out a waiting lane's function if every lane of its mask has come to the same one, or has exited.
void complete_exchange(const Thread& member) {
  Warp& warp = *member.warp;
  u32& exchanging = warp_watch_of(member).exchanging;
  const u32 lanes = watch_of(member).mask & warp.live;
  bool complete = (lanes & ~exchanging) == 0;
  for_each_lane(complete ? lanes : 0, [&](u32 lane) {
    const Thread& other = warp.lanes[lane];
    complete = complete && (watch_of(other).mask & warp.live) == lanes &&
               watch_of(other).exchange == watch_of(member).exchange;
  });
  if (!complete) return;
  exchanging &= ~lanes;
  for_each_lane(lanes, [&](u32 lane) {
    ThreadWatch& own = watch_of(warp.lanes[lane]);
    own.result = result_of(warp, lanes, own);
    if (&warp.lanes[lane] != running_thread) wake(warp.lanes[lane]);
  });
  order_lanes(warp, lanes);
}

u64 exchange(Site site, const char* name, Exchange kind, u32 mask, u64 value, u32 source_lane) {
  Thread& thread = enter(name, site);
  if ((mask & thread.bit()) == 0) fault("has the mask {:#010x}, which lacks the lane that calls it", mask);
  ThreadWatch& own = watch_of(thread);
  own.returned = false;
  own.exchange = kind;
  own.mask = mask;
  own.source_lane = source_lane;
  own.offered = value;
  warp_watch_of(thread).exchanging |= thread.bit();
  complete_exchange(thread);
  if ((warp_watch_of(thread).exchanging & thread.bit()) != 0) {
    thread.wait = {Wait::Kind::lanes, mask, 0};
    suspend(thread);
  }
  return own.result;
}

/// The lanes that come to this line before each of the others has had to wait.
u32 active_mask(Site site) {
  Thread& thread = enter("__activemask()", site);
  Warp& warp = *thread.warp;
  u32& asking = warp_watch_of(thread).asking;
  asking |= thread.bit();
  yield(thread);
  u32 lanes = 0;
  for_each_lane((asking & thread.bit()) != 0 ? asking : 0,
                [&](u32 lane) { lanes |= warp.lanes[lane].actor.site == site ? 1U << lane : 0; });
  for_each_lane(lanes, [&](u32 lane) { watch_of(warp.lanes[lane]).result = lanes; });
  asking &= ~lanes;
  return static_cast<u32>(watch_of(thread).result);
}

void check_stack(const void* code) {
  const auto* const top = static_cast<const char*>(watch_of(*running_thread).stack_top);
  if (top - static_cast<const char*>(__builtin_frame_address(0)) <= kMostLocalBytes + 1024) return;
  enter("a call", {static_cast<const char*>(code), Site::kCode});
  fault("takes the thread's stack past the {} bytes that the simulator gives it", kMostLocalBytes);
}

void stop(Site site, const char* what, const char* did) {
  enter(what, site);
  fault("{}", did);
}

}  // namespace

void leave_watch(Thread& thread) {
  judge_repeat(thread);
  Block& block = *thread.block;
  BlockWatch& watch = *block.watch;
  if (watch_of(thread).returned) {
    release(thread, block.barriers[0].known);
  } else {
    watch.finished = thread.actor;
    if (watch_of(thread).block_barriers < watch.barrier.number) {
      thread.actor = watch.barrier.first;
      report_skipped_barrier(*watch.finished);
    }
  }
  WarpWatch& warp = warp_watch_of(thread);
  for_each_lane(warp.exchanging, [&](u32 lane) {
    if ((warp.exchanging >> lane & 1) != 0) complete_exchange(thread.warp->lanes[lane]);
  });
  if (watch.launch.counters != nullptr && thread.warp->live == 0)
    watch.launch.counters->add(block.index, warp.requests);
}

void install_cuda_threads(Language& language) {
  language.built_in = built_in;
  language.sync_threads = sync_all_threads;
  language.exchange = exchange;
  language.active_mask = active_mask;
  language.returns = [] { watch_of(*running_thread).returned = true; };
  language.check_stack = check_stack;
  language.stop = stop;
}

}  // namespace raddle::detail::sim
