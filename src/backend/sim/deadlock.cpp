// Who waits on what, when nothing can run.
#include "src/backend/sim/instructions.hpp"

#include <algorithm>
#include <bit>

namespace raddle::detail::sim {
namespace {

constexpr std::size_t kMostLines = 40;

std::string describe_mbarrier(const Thread& thread) {
  const auto address = static_cast<SharedAddress>(thread.wait.object);
  for (const Mbarrier& barrier : thread.block->mbarriers) {
    if (std::find(barrier.waiters.begin(), barrier.waiters.end(), &thread) == barrier.waiters.end()) continue;
    return fmt::format("the mbarrier at byte {}, whose phase {} lacks {} of {} arrivals and {} bytes",
                       address - kSharedBase, barrier.phase, barrier.missing_arrivals, barrier.arrivals,
                       barrier.missing_bytes);
  }
  return "an mbarrier";
}

std::string awaited(const Thread& thread) {
  const Block& block = *thread.block;
  const Wait& wait = thread.wait;
  switch (wait.kind) {
    case Wait::Kind::warp:
      return fmt::format("lanes {:#010x} of the warp", thread.warp->live & ~thread.warp->arrived);
    case Wait::Kind::warpgroup:
      return "the rest of the warpgroup to issue the same wgmma";
    case Wait::Kind::barrier:
      return fmt::format("barrier {}, which has {} of {} warps", wait.object, block.barriers[wait.object].arrived,
                         block.barriers[wait.object].expected);
    case Wait::Kind::cluster:
      return fmt::format("the cluster's barrier, which has {} of {} threads", block.cluster.arrived,
                         block.cluster.live_threads);
    case Wait::Kind::mbarrier:
      return describe_mbarrier(thread);
    case Wait::Kind::word:
      return fmt::format("the word at {:#x} to be {:#x}, but it is {:#x}", wait.object, wait.value,
                         *std::bit_cast<const u64*>(wait.object));
    case Wait::Kind::lanes:
      return fmt::format("lanes {:#010x} of the warp to call it with the same mask", wait.object);
    case Wait::Kind::change:
      return "a value that no thread changes";
    case Wait::Kind::never:  // the launch reports that instead of a deadlock
    case Wait::Kind::registers:
      break;
  }
  return fmt::format("{} more registers a thread, but the block has {} to spare", wait.value, block.free_registers);
}

/// Neighbouring warps of a block that wait for the same thing.
struct Line {
  int block;
  int first_warp;
  int last_warp;
  std::string what;
};

void add_lines(const Block& block, std::vector<Line>& lines) {
  for (const Thread& thread : block.threads) {
    const Warp& warp = *thread.warp;
    // Lanes that have all met wait only for their leader, which says why.
    if ((warp.live & thread.bit()) == 0 || (thread.wait.kind == Wait::Kind::warp && warp.arrived == warp.live))
      continue;
    const Actor& actor = thread.actor;
    const int index = actor.thread / kWarpSize;
    std::string what = fmt::format("at {}: {} waits for {}", line_of(actor), actor.instruction, awaited(thread));
    const auto same = std::find_if(lines.begin(), lines.end(), [&](const Line& line) {
      return line.block == block.index && line.last_warp >= index - 1 && line.what == what;
    });
    if (same == lines.end()) {
      lines.push_back({block.index, index, index, std::move(what)});
    } else {
      same->last_warp = index;
    }
  }
}

}  // namespace

std::string describe_deadlock(const Grid& grid) {
  if (const Watch* watch = grid.launch.watch; watch != nullptr && !watch->unwritten.empty()) return watch->unwritten;
  std::vector<Line> lines;
  for (const auto& cluster : grid.resident) {
    if (!cluster) continue;
    for (const Block& block : cluster->blocks) add_lines(block, lines);
  }
  std::string text = "deadlock";
  for (std::size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) {
    const auto& [block, first, last, what] = lines[i];
    text += first == last ? fmt::format("\n  block {}, warp {}, {}", block, first, what)
                          : fmt::format("\n  block {}, warps {} to {}, {}", block, first, last, what);
  }
  if (lines.size() > kMostLines) text += fmt::format("\n  and {} more", lines.size() - kMostLines);
  if (!grid.unstarted.empty()) {
    text += fmt::format("\n  blocks that are not resident until one of these exits: {}",
                        std::ssize(grid.unstarted) * grid.launch.shape.cluster);
  }
  return text;
}

}  // namespace raddle::detail::sim
