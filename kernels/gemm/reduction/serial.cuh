// The serial reduction, for split-K and Stream-K: the last sharer of a tile to arrive adds up, in the order of K.
//
// A sharer takes a ticket as it starts on the tile. The holder of the last ticket keeps its accumulators in registers;
// all the others write theirs to the workspace and move on. So the last one waits only for blocks that hold a ticket,
// which are already running, and which can themselves be waiting only on cluster tiles that the scheduler dealt
// earlier.
#pragma once

#include "kernels/gemm/reduction/counter.cuh"
#include "kernels/gemm/reduction/partials.cuh"

namespace raddle::detail {

/// Warps that go through a reduction together, with a counter of their own: a warpgroup, or a whole block.
struct Team {
  int index = 0;  // in the tile
  int barrier = 0;
  int threads = 0;
  bool leader = false;  // true in one thread
};

/// Where the last sharer finds the others' accumulators. By default there are none.
struct OtherPartials {
  Sharers who;
  int own = 0;
  int first_slot = 0;  // the first other sharer's; each later one has its share's
};

/// One team's part in one piece of a shared cluster tile.
template <const TileConfig& Config>
class SerialReduction {
 public:
  RADDLE_DEVICE SerialReduction(const GemmParams& params, const Work& work, int cta_rank, Team team)
      : params_(params), work_(work), cta_rank_(cta_rank), team_(team) {}

  /// Before the mainloop, which hides the round trip: the reply is not looked at until is_last().
  RADDLE_DEVICE void enter() {
    if (team_.leader) reply_ = arch::atomic_add(counter(), CounterCode::kTicket);
  }

  /// If true, the others' accumulators are ready in `others`. If not, the team writes its own to `slot`, and calls
  /// deliver().
  RADDLE_DEVICE bool is_last(OtherPartials& others, int& slot) const {
    const Sharers who = params_.schedule.sharers(shared_tile());
    const int own = work_.share - who.first;
    const bool vote = team_.leader && ticket(who.count) == who.count - 1;
    if (vote) {
      arch::wait_until_equal(counter(), word(who.count, who.count - 1));
      arch::store_global(counter(), word(0, 0));
    }
    // The shuffle shows the compiler that the whole warp branches one way.
    if (arch::shuffle(arch::sync_threads_any(team_.barrier, team_.threads, vote), 0) != 0) {
      others = {who, own, params_.schedule.slot(shared_tile(), who, own == 0 ? 1 : 0)};
      return true;
    }
    slot = params_.schedule.slot(shared_tile(), who, own);
    return false;
  }

  RADDLE_DEVICE void deliver() const {
    arch::sync_threads(team_.barrier, team_.threads);
    if (team_.leader) arch::atomic_add_release(counter(), CounterCode::kDelivery);
    arch::sync_warp();  // or the compiler takes the leader's branch to last, and gives up its uniform registers
  }

 private:
  [[nodiscard]] RADDLE_DEVICE int shared_tile() const { return work_.cluster_tile - params_.schedule.whole_tiles; }

  [[nodiscard]] RADDLE_DEVICE u64* counter() const {
    const int tile = shared_tile() * Config.cluster_size() + cta_rank_;
    return params_.counters + (tile * reduction_teams(Config) + team_.index);
  }

  [[nodiscard]] RADDLE_DEVICE u64 word(int tickets, int deliveries) const {
    return CounterCode::word(tickets, deliveries) + params_.counter_key;
  }
  [[nodiscard]] RADDLE_DEVICE int tickets(u64 found, int sharers) const {
    return CounterCode::tickets(found - params_.counter_key, sharers);
  }

  /// If the counter held garbage, enter() took no ticket: one sharer replaces the garbage, and the rest ask again.
  [[nodiscard]] RADDLE_DEVICE int ticket(int sharers) const {
    const int number = tickets(reply_, sharers);
    if (number != CounterCode::kInvalid) return number;
    for (u64 expected = reply_ + CounterCode::kTicket;;) {
      const u64 found = arch::atomic_compare_swap(counter(), expected, word(1, 0));
      if (found == expected) return 0;
      if (tickets(found, sharers) != CounterCode::kInvalid) {
        return tickets(arch::atomic_add(counter(), CounterCode::kTicket), sharers);
      }
      expected = found;
    }
  }

  const GemmParams& params_;
  Work work_;
  int cta_rank_;
  Team team_;
  u64 reply_ = 0;
};

}  // namespace raddle::detail
