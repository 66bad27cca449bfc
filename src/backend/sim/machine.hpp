// The state of the simulated GPU during one launch: threads, warps, blocks, clusters and the grid.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "src/backend/sim/fibre.hpp"
#include "src/backend/sim/kernel.hpp"
#include "src/backend/sim/shared_memory.hpp"
#include "src/backend/sim/tensor_core.hpp"
#include "src/backend/sim/tensor_map.hpp"
#include "src/backend/sim/watch.hpp"

namespace raddle::detail::sim {

struct Warp;
struct Block;
struct Cluster;
struct Grid;

inline constexpr u32 kAllLanes = ~0U;

template <class Visit>
void for_each_lane(u32 lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(static_cast<u32>(std::countr_zero(lanes)));
}

/// What a suspended thread waits for, to explain a deadlock.
struct Wait {
  enum class Kind : u8 { warp, warpgroup, barrier, cluster, mbarrier, word, registers, lanes, change, never };

  Kind kind = Kind::warp;
  u64 object = 0;  // the barrier's number or address, the word's address, or a mask of lanes
  u64 value = 0;
};

struct AsyncCopy {
  const void* source;
  SharedAddress target;
  int bytes;
  int group;
};

struct TmaStore {
  Box box;
  Site site;
  int group;
};

struct Thread {
  Context context;
  Warp* warp = nullptr;
  Block* block = nullptr;
  Actor actor;  // at its latest instruction
  Wait wait;
  u32 lane = 0;

  bool wgmma_fenced = false;
  int wgmmas = 0;
  int wgmma_groups = 0;

  int cluster_arrivals = 0;
  int cluster_waits = 0;

  int copy_groups = 0;
  int store_groups = 0;
  std::vector<AsyncCopy> copies;
  std::vector<TmaStore> stores;

  [[nodiscard]] u32 bit() const { return 1U << lane; }
};

/// Each mask has a bit for each lane.
struct Warp {
  Thread* lanes = nullptr;
  const Cluster* cluster = nullptr;
  u32 live = 0;
  u32 ready = 0;
  u32 deferred = 0;  // ready once another warp has had a chance
  u32 arrived = 0;   // at a warp-wide instruction
  u32 first_lane = 0;
  bool queued = false;
  bool slow = false;
  Thread* leader = nullptr;        // the lane that carries out the warp-wide instruction
  const Actor* meeting = nullptr;  // the first lane to reach it
  int registers = 0;
  int wgmmas_retired = 0;

  // Lanes write `offered` as they arrive and read `results` as they leave, which the next leader alone overwrites.
  std::array<u32, 2UL * kDepthWords * 24> offered{};
  std::array<u32, 2UL * kDepthWords * 24> results{};
};

/// The accumulators of a warpgroup's WGMMAs in flight. The lanes' own copies hold poison meanwhile.
struct LentAcc {
  int n = 0;
  int lenders = 0;
  Site site;
  std::array<void*, kWarpgroupSize> lanes{};
  std::array<int, 4> latest{};  // for each warp, the number of its latest WGMMA on them
  std::vector<u32> values;      // [column][row]
};

struct WgmmaInFlight {
  Wgmma instruction;
  LentAcc* acc = nullptr;
  int commit_group = 0;
  int issuers = 0;
  int retired_warps = 0;
  // If A is in registers: its words, as in OperandWords, and where each lane holds its four.
  std::vector<u32> a{};
  std::vector<const u32*> a_lanes{};
};

struct Warpgroup {
  std::deque<WgmmaInFlight> in_flight;
  int first_in_flight = 0;  // its number
  std::vector<std::unique_ptr<LentAcc>> acc;
  std::vector<Thread*> waiters;
};

struct NamedBarrier {
  int expected = 0;
  int arrived = 0;
  bool vote = false;
  std::vector<Thread*> waiters;
  Knowledge known;
};

struct Mbarrier {
  int arrivals = 0;
  int missing_arrivals = 0;
  int missing_bytes = 0;  // negative if a peer's multicast came before the expectation
  u32 phase = 0;
  std::vector<Thread*> waiters;
  int index = 0;  // in its block
  PhaseKnowledge known{};
};

struct Block {
  Block(Cluster& parent, SharedMemory& memory) : cluster(parent), shared(memory) {}

  Cluster& cluster;
  SharedMemory& shared;
  int index = 0;
  int rank = 0;
  int live_threads = 0;
  int live_warps = 0;
  int loads_in_flight = 0;
  Actor latest_load;
  Actor last_to_exit;
  bool prior_grid_done = false;
  int free_registers = 0;  // that warps have given up, counted for one lane
  std::vector<Thread*> register_waiters;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  std::array<NamedBarrier, 16> barriers;
  std::deque<Mbarrier> mbarriers;
  std::unique_ptr<BlockWatch> watch;  // only in a user's kernel
};

struct Cluster {
  explicit Cluster(Grid& parent) : grid(parent) {}

  Grid& grid;
  std::deque<Block> blocks;
  int live_threads = 0;
  int arrived = 0;
  int phase = 0;
  std::vector<Thread*> waiters;
  PhaseKnowledge known;
};

/// Something that TMA has yet to finish.
struct Event {
  Actor issuer;
  std::function<void()> complete;
};

struct Grid {
  Grid(const Launch& what, const KernelEntry& entry) : launch(what), kernel(entry), random(what.seed) {}

  const Launch& launch;
  const KernelEntry& kernel;
  std::mt19937_64 random;
  u64 yield_mask = 0;  // a thread gives way when a draw has none of these bits
  Context scheduler;
  std::exception_ptr failure;
  std::vector<std::unique_ptr<Cluster>> resident;  // null where a place is free
  std::vector<int> unstarted;                      // clusters, the next one last
  std::vector<Warp*> ready;
  std::vector<Event> events;
  std::vector<Thread*> word_waiters;
};

inline ThreadWatch& watch_of(const Thread& thread) {
  return thread.block->watch->threads[static_cast<std::size_t>(thread.actor.thread)];
}

inline std::string line_of(const Thread& thread, Site site) { return line_of({0, 0, "", site, thread.actor.naming}); }

inline Grid& grid_of(const Thread& thread) { return thread.block->cluster.grid; }

}  // namespace raddle::detail::sim
