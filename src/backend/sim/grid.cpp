// The life of a grid: blocks become resident, warps and copies take seeded turns, and threads exit.

#include <algorithm>
#include <numeric>

#include "raddle/error.hpp"
#include "src/backend/sim/host_compiler.hpp"
#include "src/backend/sim/instructions.hpp"
#include "src/backend/sim/threads.hpp"

namespace raddle::detail::sim {
namespace {

constexpr int kThreadsPerSm = 1536;  // the least of the four architectures
constexpr int kRegistersPerSm = 65536;
constexpr int kMostBlocksPerSm = 4;  // beyond what the kernel asks for: more would only cost stacks

[[noreturn]] void blame(const Actor& actor, const Fault& what) {
  fault("{}: {} {}", place_of(actor), actor.instruction, what.what());
}

void exit_thread(Thread& thread) {
  thread.actor.instruction = "the thread's exit, after this line,";
  finish_copies(thread);
  check_tma_at_exit(thread);
  check_wgmma_at_exit(thread);
  leave_warp(thread);
  if (thread.block->watch) leave_watch(thread);
  leave_barriers(thread);
  Block& block = *thread.block;
  if (--block.live_threads > 0) return;
  block.last_to_exit = thread.actor;
  if (block.loads_in_flight > 0) {
    fault("ends the block while a copy into its shared memory is in flight: {}", describe(block.latest_load));
  }
}

void thread_body() {
  Thread& thread = *running_thread;
  Grid& grid = grid_of(thread);
  try {
    try {
      if (thread.block->watch) watch_of(thread).stack_top = __builtin_frame_address(0);
      grid.kernel.run(grid.launch.params);
      exit_thread(thread);
    } catch (const Fault& what) {
      blame(thread.actor, what);
    }
  } catch (...) {
    grid.failure = std::current_exception();
    thread.warp->ready = 0;
  }
  suspend(thread);
}

/// What a resident block needs and is dear to make, kept from launch to launch.
struct Berth {
  SharedMemory shared;
  Fibres fibres{thread_body};
};

Berth& berth(std::size_t index) {
  thread_local std::deque<Berth> berths;
  while (berths.size() <= index) berths.emplace_back();
  return berths[index];
}

class Scheduler {
 public:
  Scheduler(const KernelEntry& kernel, const Launch& launch) : grid_(launch, kernel), shape_(launch.shape) {
    grid_.yield_mask = pick({1, 7, 63});
    eagerness_ = pick({0, 1, 4, 16});
    slowness_ = pick({0, 4, 8});
    stay_ = pick({4, 32, 256});
    // Users' kernels may count on what GPUs do but do not promise: they start blocks in order, and fill their SMs.
    const bool strict = launch.watch == nullptr;
    grid_.resident.resize(strict && draw(4) == 0 ? 1 : resident_clusters());
    grid_.unstarted.resize(static_cast<std::size_t>(shape_.blocks / shape_.cluster));
    std::iota(grid_.unstarted.rbegin(), grid_.unstarted.rend(), 0);
    if (strict && draw(2) == 0) std::shuffle(grid_.unstarted.begin(), grid_.unstarted.end(), grid_.random);
  }

  void run() {
    for (std::size_t place = 0; place < grid_.resident.size(); ++place) start_cluster(place);
    while (!grid_.ready.empty() || !grid_.events.empty()) {
      if (!grid_.events.empty() && (grid_.ready.empty() || draw(32) < eagerness_)) {
        complete_event();
      } else {
        run_warp();
      }
    }
    for (const auto& cluster : grid_.resident) {
      if (cluster) throw Fault(describe_deadlock(grid_));
    }
  }

 private:
  u64 draw(u64 count) { return grid_.random() % count; }
  u64 pick(std::initializer_list<u64> choices) { return std::data(choices)[draw(choices.size())]; }

  [[nodiscard]] std::size_t resident_clusters() const {
    const Gpu& gpu = *grid_.launch.gpu;
    const int reserved = gpu.shared_bytes_per_sm - gpu.shared_bytes_per_block;
    const int asked = grid_.kernel.blocks_per_sm;
    const int per_sm = std::min({gpu.shared_bytes_per_sm / (shape_.shared_bytes + reserved),
                                 std::max(asked, kThreadsPerSm / shape_.threads), std::max(asked, kMostBlocksPerSm)});
    return static_cast<std::size_t>(gpu.sms * per_sm / shape_.cluster);
  }

  /// Frees the place, and gives it to the next cluster if there is one.
  void start_cluster(std::size_t place) {
    grid_.resident[place].reset();
    if (grid_.unstarted.empty()) return;
    Cluster& cluster = *(grid_.resident[place] = std::make_unique<Cluster>(grid_));
    cluster.live_threads = shape_.cluster * shape_.threads;
    for (int rank = 0; rank < shape_.cluster; ++rank) {
      Berth& own = berth(place * static_cast<std::size_t>(shape_.cluster) + static_cast<std::size_t>(rank));
      Block& block = cluster.blocks.emplace_back(cluster, own.shared);
      block.index = grid_.unstarted.back() * shape_.cluster + rank;
      block.rank = rank;
      start_block(block, own.fibres);
    }
    grid_.unstarted.pop_back();
  }

  void start_block(Block& block, Fibres& fibres) {
    const auto threads = static_cast<std::size_t>(shape_.threads);
    block.shared.reset(shape_.shared_bytes, shape_.threads);
    Watch* const watch = grid_.launch.watch;
    if (watch != nullptr) block.watch = std::make_unique<BlockWatch>(*watch, shape_.threads);
    block.prior_grid_done = !shape_.dependent;
    block.live_threads = shape_.threads;
    block.live_warps = ceil_div(shape_.threads, kWarpSize);
    block.threads.resize(threads);
    block.warps.resize(static_cast<std::size_t>(block.live_warps));
    block.warpgroups = std::vector<Warpgroup>(ceil_div<std::size_t>(threads, kWarpgroupSize));
    // A kernel that moves registers starts with all that its launch bounds allow.
    const int registers = kRegistersPerSm / (grid_.kernel.max_threads * grid_.kernel.blocks_per_sm) / 8 * 8;
    const bool slow_block = draw(32) < slowness_;
    for (std::size_t index = 0; index < threads; ++index) {
      Thread& thread = block.threads[index];
      Warp& warp = block.warps[index / kWarpSize];
      thread.context = fibres.fresh(index);
      thread.warp = &warp;
      thread.block = &block;
      thread.actor = {block.index,
                      static_cast<int>(index),
                      "",
                      {"the kernel's start", 0},
                      watch != nullptr ? &watch->naming : nullptr};
      thread.lane = static_cast<u32>(index % kWarpSize);
      if (thread.lane == 0) {
        warp.lanes = &thread;
        warp.cluster = &block.cluster;
        warp.registers = std::min(registers, 256);
        warp.slow = slow_block || draw(32) < slowness_;
      }
      warp.live |= thread.bit();
      wake(thread);
    }
  }

  /// An index into the ready warps. For the sake of the caches it is mostly one of the cluster that ran last.
  std::size_t choose_warp() {
    const std::vector<Warp*>& ready = grid_.ready;
    choices_.clear();
    if (draw(stay_) != 0) {
      for (std::size_t index = 0; index < ready.size(); ++index) {
        if (ready[index]->cluster == latest_) choices_.push_back(index);
      }
    }
    while (true) {
      const std::size_t index = choices_.empty() ? draw(ready.size()) : choices_[draw(choices_.size())];
      if (!ready[index]->slow || draw(16) == 0) return index;
    }
  }

  /// Runs one warp until none of its lanes can go on.
  void run_warp() {
    const std::size_t index = choose_warp();
    Warp& warp = *grid_.ready[index];
    latest_ = warp.cluster;
    warp.first_lane = static_cast<u32>(draw(kWarpSize));
    switch_context(grid_.scheduler, next_lane(warp).context);
    if (grid_.failure) std::rethrow_exception(grid_.failure);
    warp.ready = std::exchange(warp.deferred, 0);
    if (warp.ready != 0) return;
    warp.queued = false;
    grid_.ready[index] = grid_.ready.back();
    grid_.ready.pop_back();
    if (latest_->live_threads > 0) return;
    std::size_t place = 0;
    while (grid_.resident[place].get() != latest_) ++place;
    latest_ = nullptr;
    start_cluster(place);
  }

  void complete_event() {
    std::swap(grid_.events[draw(grid_.events.size())], grid_.events.back());
    const Event event = std::move(grid_.events.back());
    grid_.events.pop_back();
    try {
      event.complete();
    } catch (const Fault& what) {
      blame(event.issuer, what);
    }
  }

  Grid grid_;
  LaunchShape shape_;
  u64 eagerness_ = 0;  // of 32 turns, how many go to TMA while a warp could run
  u64 slowness_ = 0;   // of 32 blocks, and of 32 warps, how many seldom get a turn
  u64 stay_ = 1;       // the mean number of turns that a cluster takes in a row
  const Cluster* latest_ = nullptr;
  std::vector<std::size_t> choices_;
};

/// What the driver would refuse.
void check_launch(const KernelEntry& kernel, const Launch& launch) {
  const LaunchShape& shape = launch.shape;
  const Gpu& gpu = *launch.gpu;
  const auto require = [](const char* what, int value, int least, int most) {
    if (value < least || value > most) fault("the launch has {} {}, but must have {} to {}", value, what, least, most);
  };
  require("blocks", shape.blocks, 1, 0x7fffffff);
  require("threads a block", shape.threads, 1, std::min(kernel.max_threads, 1024));
  require("bytes of shared memory", shape.shared_bytes, 0, gpu.shared_bytes_per_block);
  require("blocks a cluster", shape.cluster, 1, gpu.arch < 90 ? 1 : std::min(kMaxClusterSize, gpu.sms));
  if (shape.blocks % shape.cluster != 0) {
    fault("the launch has {} blocks, which are not whole clusters of {}", shape.blocks, shape.cluster);
  }
  if (shape.dependent && gpu.arch < 90) fault("the launch is dependent, which needs sm_90, on sm_{}", gpu.arch);
  if (launch.params_bytes != kernel.params_bytes) {
    fault("the launch has {} bytes of parameters, but the kernel takes {}", launch.params_bytes, kernel.params_bytes);
  }
}

}  // namespace

void run_kernel(const KernelSource& source, const Launch& launch) {
  run_kernel(source.name, load_kernel(source), launch);
}

void run_kernel(std::string_view name, const KernelEntry& kernel, const Launch& launch) {
  try {
    check_launch(kernel, launch);
    Scheduler(kernel, launch).run();
  } catch (const Fault& report) {
    throw Error(Error::Kind::failed, fmt::format("sim: kernel {}, seed {}: {}", name, launch.seed, report.what()));
  }
}

}  // namespace raddle::detail::sim
