#include "src/backend/sim/watch.hpp"

#include <cstring>

#include "src/backend/sim/threads.hpp"
#include "src/backend/sim/user_library.hpp"

namespace raddle::detail::sim {
namespace {

/// In a clock, each mbarrier of a block comes after its threads. Its phases are the epochs of the TMA loads on it.
constexpr u32 kFirstMbarrier = 1024;

Stamp stamp_of(const Thread& thread, Touch how) {
  Stamp stamp{watch_of(thread).epoch, thread.actor.block};
  stamp.thread = static_cast<u32>(thread.actor.thread) & ((1U << Stamp::kThreadBits) - 1);
  stamp.origin = thread.block->watch->launch.origins.number_of(thread.actor) & ((1U << Stamp::kOriginBits) - 1);
  stamp.touch = static_cast<u32>(how) & 3;
  return stamp;
}

std::string name_of_byte(const Thread& thread, const void* address) {
  for (const Block& block : thread.block->cluster.blocks) {
    if (!block.shared.is_near(address)) continue;
    return thread.actor.naming->library.name_of(block.shared.address_of(address) - kSharedBase);
  }
  for (const Allowance& tensor : grid_of(thread).launch.memory) {
    const std::int64_t offset = tensor.offset_of(address);
    if (tensor.spans(offset, 1)) return fmt::format("byte {} of {}", offset, tensor.name());
  }
  return "a __device__ variable";
}

[[noreturn]] void report_race(const Thread& thread, Stamp earlier, const void* address) {
  Actor other = thread.block->watch->launch.origins.list()[earlier.origin];
  const std::string byte = name_of_byte(thread, address);
  if (earlier.thread >= kFirstMbarrier) {
    fault("of {} is in a data race with the {} at {}: no wait for its mbarrier lies between them", byte,
          other.instruction, line_of(other));
  }
  other.block = earlier.block;
  other.thread = earlier.thread;
  const bool in_warp = other.thread / kWarpSize == thread.actor.thread / kWarpSize;
  const char* const lack = other.block != thread.actor.block ? "nothing orders the two blocks"
                           : in_warp ? "no barrier lies between them, and the lanes of a warp need one too"
                                     : "no barrier lies between them";
  fault("of {} is in a data race with {} by {}: {}", byte, other.instruction, place_of(other), lack);
}

/// A loop around atomicCAS starts from a plain load, whose value is only a guess that the atomicCAS checks. Inlining
/// copies such a load, so it is known by its line.
bool is_guess(const Thread& thread, Stamp access) {
  const Watch& watch = thread.block->watch->launch;
  if (access.how() != Touch::read || watch.guesses.empty()) return false;
  std::vector<Site> sites{watch.origins.list()[access.origin].site};
  for (const char* code : watch.guesses) sites.push_back({code, Site::kCode});
  const std::vector<SourceLine> lines = watch.naming.library.lines_of(sites);
  return std::ranges::count(lines, lines[0]) > 1;
}

/// As Shadow::record(), but a guess counts as an atomic read.
Stamp find_rival(Thread& thread, Shadow& shadow, u64 address, u32 bytes, Stamp now) {
  while (true) {
    const Stamp rival = shadow.record(address, bytes, now, watch_of(thread).known.seen);
    if (rival.epoch == 0) return rival;
    if (is_atomic(rival.how()) && is_guess(thread, now)) {
      now.touch = static_cast<u32>(Touch::atomic_read);
    } else if (!is_atomic(now.how()) || !is_guess(thread, rival)) {
      return rival;
    }
    shadow.make_atomic(address, bytes, is_atomic(rival.how()) ? now.origin : rival.origin);
  }
}

void record(Thread& thread, Shadow& shadow, const void* address, u32 bytes, Stamp now) {
  if (writes(now.how())) judge_repeat(thread);
  const Stamp rival = find_rival(thread, shadow, reinterpret_cast<std::uintptr_t>(address), bytes, now);
  if (rival.epoch == 0) return;
  // Only a plain store is made before the next one is announced.
  if (!Shadow::is_repeat(rival, now) || std::string_view(thread.actor.instruction) != kStore)
    report_race(thread, rival, address);
  RepeatedStore store{thread.actor, thread.block, rival, static_cast<const std::byte*>(address), bytes, {}};
  std::memcpy(store.before.data(), address, bytes);
  thread.block->watch->launch.repeat = store;
}

/// Memory that no pointer of the launch may write needs no shadow.
void record_global(Thread& thread, const void* address, u32 bytes, Stamp now) {
  bool is_input = false;
  for (const Allowance& tensor : grid_of(thread).launch.memory) {
    if (!tensor.spans(tensor.offset_of(address), 1)) continue;
    is_input = tensor.access() != Access::read_write;
    if (!is_input) break;
  }
  if (!is_input) record(thread, thread.block->watch->launch.global, address, bytes, now);
}

void count_lane(const Thread& thread, Stamp now, Space space, u64 address, u32 bytes) {
  BlockWatch& watch = *thread.block->watch;
  if (watch.launch.counters == nullptr) return;
  watch.warps[now.thread / kWarpSize].requests.add({now.origin, space, writes(now.how()), bytes},
                                                   now.thread % kWarpSize, address);
}

/// The reader sleeps for good. If a write is yet to come, that is a race; if none comes, this is the report.
void park_reader(Thread& thread, SharedAddress address) {
  if (std::string& report = thread.block->watch->launch.unwritten; report.empty()) {
    report = fmt::format("{}: {} of {} reads unwritten shared memory: nothing wrote it", place_of(thread.actor),
                         thread.actor.instruction, thread.actor.naming->library.name_of(address - kSharedBase));
  }
  thread.wait.kind = Wait::Kind::never;
  suspend(thread);
}

}  // namespace

u32 Origins::number_of(const Actor& actor) {
  const auto key = reinterpret_cast<std::uintptr_t>(actor.site.file) + static_cast<u32>(actor.site.line);
  u32& number = recent_[key % recent_.size()];
  if (number < actors_.size() && actors_[number].site == actor.site &&
      actors_[number].instruction == actor.instruction) {
    return number;
  }
  const auto [entry, is_new] =
      numbers_.try_emplace({actor.site.file, actor.site.line, actor.instruction}, static_cast<u32>(actors_.size()));
  if (entry->second >> Stamp::kOriginBits != 0) fault("is one more than the simulator can tell apart");
  if (is_new) actors_.push_back(actor);
  return number = entry->second;
}

void order_lanes(Warp& warp, u32 lanes) {
  Knowledge all;
  std::array<u32, kWarpSize> epochs{};
  for_each_lane(lanes, [&](u32 lane) {
    all.join(watch_of(warp.lanes[lane]).known);
    epochs[lane] = watch_of(warp.lanes[lane]).epoch++;
  });
  const Block& block = *warp.lanes->block;
  const auto index = static_cast<u32>(&warp - block.warps.data());
  all.seen.advance(block.index, index * kWarpSize, epochs);
  for_each_lane(lanes, [&](u32 lane) {
    watch_of(warp.lanes[lane]).known = all;
    watch_of(warp.lanes[lane]).polls = 0;
  });
  Counters* const counters = block.watch->launch.counters;
  if (counters != nullptr && lanes == warp.live) counters->add(block.index, block.watch->warps[index].requests);
}

void release(Thread& thread, Knowledge& into) {
  ThreadWatch& own = watch_of(thread);
  into.join(own.known);
  into.seen.advance(thread.actor.block, static_cast<u32>(thread.actor.thread), {&own.epoch, 1});
  ++own.epoch;
}

void check_races(Thread& thread, Block& block, SharedAddress address, u32 bytes, Touch how) {
  record(thread, block.watch->shared, block.shared.peek(address, bytes), bytes, stamp_of(thread, how));
}

void watch_shared(Thread& thread, Block& block, SharedAddress address, u32 bytes, Touch how) {
  const Stamp now = stamp_of(thread, how);
  record(thread, block.watch->shared, block.shared.peek(address, bytes), bytes, now);
  count_lane(thread, now, Space::shared, address, bytes);
  if (how != Touch::write && block.shared.is_unwritten(address, bytes)) park_reader(thread, address);
}

void watch_global(Thread& thread, const void* address, u32 bytes, Touch how) {
  const Stamp now = stamp_of(thread, how);
  record_global(thread, address, bytes, now);
  count_lane(thread, now, Space::global, reinterpret_cast<std::uintptr_t>(address), bytes);
}

void watch_bulk(Thread& thread, const void* address, u32 bytes, Touch how) {
  const Stamp now = stamp_of(thread, how);
  record_global(thread, address, bytes, now);
  if (Counters* const counters = thread.block->watch->launch.counters) {
    counters->add_bulk(now.block, {now.origin, Space::global, writes(how), bytes},
                       reinterpret_cast<std::uintptr_t>(address));
  }
}

void watch_tma_load(Thread& thread, Block& block, SharedAddress first, u32 bytes, Mbarrier& barrier) {
  const u32 column = kFirstMbarrier + static_cast<u32>(barrier.index);
  if (column >> Stamp::kThreadBits != 0) fault("uses more mbarriers than the simulator can tell apart");
  Stamp now = stamp_of(thread, Touch::write);
  now.epoch = barrier.phase + 1;
  now.block = block.index;
  now.thread = column & ((1U << Stamp::kThreadBits) - 1);
  // The thread's own accesses come before the load, although the stamp is no longer the thread's.
  release(thread, watch_of(thread).known);
  record(thread, block.watch->shared, block.shared.peek(first, kChunkBytes), bytes, now);
  barrier.known.pending.seen.advance(block.index, column, {&now.epoch, 1});
}

void watch_async_read(Thread& thread, SharedAddress chunk) {
  check_races(thread, *thread.block, chunk, kChunkBytes, Touch::read);
}

void judge_repeat(Thread& thread) {
  std::optional<RepeatedStore>& repeat = thread.block->watch->launch.repeat;
  if (!repeat) return;
  if (std::memcmp(repeat->before.data(), repeat->address, repeat->bytes) != 0) {
    thread.actor = repeat->actor;  // the launch ends here, and the store takes the blame
    thread.block = repeat->block;
    report_race(thread, repeat->earlier, repeat->address);
  }
  repeat.reset();
}

}  // namespace raddle::detail::sim
