// What the simulator keeps, beyond the machine's state, to check and count every access of a user's kernel. raddle's
// own kernels run without it.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "src/backend/sim/counters.hpp"
#include "src/backend/sim/fault.hpp"
#include "src/backend/sim/shadow.hpp"

namespace raddle::detail::sim {

struct Block;
struct Mbarrier;
struct Thread;
struct Warp;

inline constexpr const char* kStore = "a store";

/// Numbers the instructions that touch memory.
class Origins {
 public:
  u32 number_of(const Actor& actor);
  /// The actor is the first that was at the instruction.
  [[nodiscard]] const std::vector<Actor>& list() const { return actors_; }

 private:
  std::vector<Actor> actors_;
  std::map<std::tuple<const char*, int, const char*>, u32> numbers_;
  std::array<u32, 1024> recent_{};
};

/// A store that another thread of the block has made too, and that is a race if it changes the value.
struct RepeatedStore {
  Actor actor;
  Block* block;
  Stamp earlier;
  const std::byte* address;
  u32 bytes;
  std::array<std::byte, 16> before;
};

struct Watch {
  Naming naming;
  Counters* counters = nullptr;  // if they are wanted
  Origins origins{};
  Shadow global{};
  std::unordered_map<const void*, Clock> published{};  // by atomic writes to each address
  std::optional<RepeatedStore> repeat{};               // it is judged once the store has been made
  std::set<const char*> guesses{};  // the code of the loads whose address an atomicCAS has then taken
  std::string unwritten{};          // the report of the first read of unwritten shared memory
};

struct ThreadWatch {
  Knowledge known;
  u32 epoch = 1;
  const void* stack_top = nullptr;
  bool returned = false;  // it has done nothing since a `return;`
  bool wrote_since_fence = false;
  int block_barriers = 0;

  // At a warp-wide function.
  Exchange exchange = Exchange::sync;
  u32 mask = 0;
  u32 source_lane = 0;
  u64 offered = 0;
  u64 result = 0;

  // How often in a row it has read one value at one address atomically.
  const void* polled = nullptr;
  u64 polled_value = 0;
  int polls = 0;

  // Its latest plain load, and how many it has made.
  const void* loaded = nullptr;
  const char* loading_code = nullptr;
  u32 loads = 0;
};

struct WarpWatch {
  u32 exchanging = 0;  // lanes at a warp-wide function
  u32 asking = 0;      // lanes at __activemask()
  WarpRequests requests;
};

/// The block's latest __syncthreads().
struct BlockBarrier {
  int number = 0;  // of those that the block has come to
  int identity = 0;
  Actor first;
  std::array<int, 2> votes{};  // at odd and even numbers
};

struct BlockWatch {
  BlockWatch(Watch& whole, int count)
      : launch(whole),
        threads(static_cast<std::size_t>(count)),
        warps(static_cast<std::size_t>(ceil_div(count, kWarpSize))) {}

  Watch& launch;
  std::vector<ThreadWatch> threads;
  std::vector<WarpWatch> warps;
  Shadow shared;
  BlockBarrier barrier;
  std::optional<Actor> finished;  // a thread that has run to the kernel's end, and so can reach no barrier
};

/// What these lanes have done so far comes before what any of them does next.
void order_lanes(Warp& warp, u32 lanes);

/// What the thread has done so far comes before what is done by a thread that joins `into`.
void release(Thread& thread, Knowledge& into);

/// Each takes an access by the thread's present instruction, and throws a Fault if it races with another. The first two
/// count it as a lane's part of a request.
void watch_shared(Thread& thread, Block& block, SharedAddress address, u32 bytes, Touch how);
void watch_global(Thread& thread, const void* address, u32 bytes, Touch how);
void check_races(Thread& thread, Block& block, SharedAddress address, u32 bytes, Touch how);
/// TMA's side in global memory.
void watch_bulk(Thread& thread, const void* address, u32 bytes, Touch how);
/// TMA's write to shared memory, which only a wait for `barrier` orders.
void watch_tma_load(Thread& thread, Block& block, SharedAddress first, u32 bytes, Mbarrier& barrier);
/// A chunk that TMA or a WGMMA begins, or ceases, to read.
void watch_async_read(Thread& thread, SharedAddress chunk);

/// Throws a Fault if the latest repeated store has changed its value.
void judge_repeat(Thread& thread);

}  // namespace raddle::detail::sim
