// The kernels' own scheduler, run on the host.
#include "kernels/lib/schedule/scheduler.cuh"

#include <gtest/gtest.h>

#include <map>
#include <random>
#include <set>
#include <tuple>

#include "kernels/gemm/reduction/counter.cuh"
#include "src/ops/gemm/planner/tile_schedule.hpp"
#include "tests/plan/problems.hpp"

namespace raddle::detail {
namespace {

int draw(std::mt19937& random, int low, int high) { return std::uniform_int_distribution(low, high)(random); }

TEST(Divisor, AgreesWithDivision) {
  std::mt19937 random(1);
  constexpr int kLargest = 0x7fffffff;
  for (int trial = 0; trial < 20000; ++trial) {
    const int divisor = trial < 31 ? 1 << trial : draw(random, 1, kLargest >> draw(random, 0, 30));
    const int multiple = kLargest / divisor * divisor;
    for (const int dividend : {0, divisor - 1, divisor, multiple - 1, multiple, kLargest, draw(random, 0, kLargest)}) {
      ASSERT_EQ(dividend / Divisor(divisor), dividend / divisor) << dividend << " / " << divisor;
      ASSERT_EQ(dividend % Divisor(divisor), dividend % divisor) << dividend << " % " << divisor;
    }
  }
}

TEST(Raster, VisitsEveryPatchOnce) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 500; ++trial) {
    const int rows = draw(random, 1, 20);
    const int columns = draw(random, 1, 20);
    const int batch = draw(random, 1, 3);
    const RasterOrder order(rows, columns, draw(random, 1, 24), trial % 2 == 0);
    std::set<std::tuple<int, int, int>> seen;
    for (int cluster_tile = 0; cluster_tile < rows * columns * batch; ++cluster_tile) {
      const auto [m, n, matrix] = order.place(cluster_tile);
      ASSERT_TRUE(m >= 0 && m < rows && n >= 0 && n < columns && matrix >= 0 && matrix < batch);
      ASSERT_TRUE(seen.emplace(m, n, matrix).second);
    }
  }
}

TEST(Raster, SweepsBandsBackAndForth) {
  const std::vector<std::pair<int, int>> expected{{0, 0}, {1, 0}, {0, 1}, {1, 1}, {0, 2},
                                                  {1, 2}, {2, 2}, {2, 1}, {2, 0}};
  for (int cluster_tile = 0; cluster_tile < 9; ++cluster_tile) {
    const TilePlace along_n = RasterOrder(3, 3, 2, false).place(cluster_tile);
    const TilePlace along_m = RasterOrder(3, 3, 2, true).place(cluster_tile);
    EXPECT_EQ(std::pair(along_n.m, along_n.n), expected[static_cast<std::size_t>(cluster_tile)]);
    EXPECT_EQ(std::pair(along_m.n, along_m.m), expected[static_cast<std::size_t>(cluster_tile)]);
  }
}

/// Each cluster tile's pieces, by where they begin.
std::vector<std::map<int, Work>> pieces_of(const TileSchedule& tiles) {
  std::vector<std::map<int, Work>> pieces(static_cast<std::size_t>(tiles.whole_tiles + tiles.shared_tiles));
  for (int cluster = 0; cluster < tiles.clusters; ++cluster) {
    Scheduler scheduler(tiles, cluster);
    int previous = -1;
    int count = 0;
    for (Work work; scheduler.next(work); ++count) {
      const bool streams = tiles.shares > 0 && tiles.shares % tiles.shared_tiles != 0;
      if (work.cluster_tile >= tiles.whole_tiles) {
        EXPECT_TRUE(previous < 0 || (streams ? work.cluster_tile < previous : work.cluster_tile >= previous))
            << "all workers meet the shared patches in one order";
        previous = work.cluster_tile;
      }
      std::set<int> k_blocks;
      for (int index = 0; index < work.k_blocks(); ++index) k_blocks.insert(work.k_block(index));
      EXPECT_TRUE(k_blocks.empty() || (std::ssize(k_blocks) == work.k_blocks() && *k_blocks.begin() == work.begin &&
                                       *k_blocks.rbegin() == work.end - 1));
      EXPECT_TRUE(pieces.at(static_cast<std::size_t>(work.cluster_tile)).emplace(work.begin, work).second);
    }
    EXPECT_TRUE(tiles.reduction != Reduction::cluster || count == 1);
  }
  return pieces;
}

/// The pieces tile K, and the reduction finds each one where its sharer leaves it, in a slot of its own.
void check_cluster_tile(const TileSchedule& tiles, int cluster_tile, const std::map<int, Work>& pieces,
                        std::set<int>& slots) {
  ASSERT_FALSE(pieces.empty());
  int covered = 0;
  for (const auto& [begin, work] : pieces) {
    ASSERT_EQ(begin, covered);
    ASSERT_TRUE(work.k_blocks() > 0 || tiles.k_blocks == 0);
    covered = work.end;
  }
  ASSERT_EQ(covered, tiles.k_blocks);
  if (pieces.size() == 1) return;

  const int shared_tile = cluster_tile - tiles.whole_tiles;
  const Sharers who = tiles.sharers(shared_tile);
  ASSERT_EQ(static_cast<std::size_t>(who.count), pieces.size());
  int index = 0;
  for (const auto& [begin, work] : pieces) {
    ASSERT_EQ(work.share, who.first + index);
    const int slot = tiles.slot(shared_tile, who, index);
    const bool second_of_two = tiles.reduction == Reduction::serial && who.count == 2 && index == 1;
    ASSERT_EQ(slots.insert(slot).second, !second_of_two);
    ASSERT_TRUE(slot < tiles.slot_count() || tiles.reduction == Reduction::cluster);
    ASSERT_TRUE(slot == work.share || (index == 0 && tiles.reduction == Reduction::serial));
    ++index;
  }
}

TEST(Scheduler, DoesEveryStepOfEveryPatchOnceForAnySmCount) {
  std::mt19937 random(3);
  const KernelConfig kernel{{{.tile_m = 64, .tile_n = 8, .tile_k = 64, .warps_m = 4, .warps_n = 1}, {.stages = 4}}};
  std::map<Split, int> shared;
  for (int trial = 0; trial < 6000; ++trial) {
    Grid grid{draw(random, 1, 24), draw(random, 1, 24), 0, draw(random, 0, 40), 1, trial % 150 + 1};
    grid.cluster_tiles = grid.tiles_m * grid.tiles_n * draw(random, 1, 2);
    const auto split = static_cast<Split>(draw(random, 1, 6));
    const int slices = split == Split::none || split == Split::stream_k ? 1 : draw(random, 1, 9);
    const LaunchSchedule scheduled = schedule_tiles(grid, kernel, {split, slices, Raster::along_n, 4}, h100());
    if (scheduled.refusal != nullptr) continue;
    const TileSchedule& tiles = scheduled.tiles;
    SCOPED_TRACE(trial);
    ASSERT_EQ(tiles.whole_tiles + tiles.shared_tiles, grid.cluster_tiles);
    ASSERT_TRUE(tiles.clusters <= grid.max_clusters || tiles.reduction == Reduction::cluster);
    shared[split] += tiles.shares > 0 ? 1 : 0;
    std::set<int> slots;
    int cluster_tile = 0;
    for (const auto& pieces : pieces_of(tiles))
      ASSERT_NO_FATAL_FAILURE(check_cluster_tile(tiles, cluster_tile++, pieces, slots));
  }
  for (const Split split : {Split::serial, Split::parallel, Split::cluster, Split::stream_k, Split::hybrid}) {
    EXPECT_GT(shared[split], 500);
  }
}

TEST(Scheduler, StreamKGivesEveryWorkerTheSameStepsToWithinOne) {
  const KernelConfig kernel{{{.tile_m = 128, .tile_n = 128, .tile_k = 64, .warps_m = 8, .warps_n = 1}, {.stages = 4}}};
  for (const Split split : {Split::stream_k, Split::hybrid}) {
    const TileSchedule tiles =
        schedule_tiles({20, 15, 300, 50, 1, 132}, kernel, {split, 1, Raster::along_n, 8}, h100()).tiles;
    ASSERT_EQ(tiles.clusters, 132);
    for (int cluster = 0; cluster < tiles.clusters; ++cluster) {
      int k_blocks = 0;
      Scheduler scheduler(tiles, cluster);
      for (Work work; scheduler.next(work);) k_blocks += work.k_blocks();
      EXPECT_NEAR(k_blocks, 300 * 50 / 132.0, 1);
    }
  }
}

TEST(Scheduler, StreamKKeepsAllWorkersInTwoPhasesOfK) {
  const KernelConfig kernel{{{.tile_m = 128, .tile_n = 128, .tile_k = 64, .warps_m = 8, .warps_n = 1}, {.stages = 4}}};
  // Each cluster has 80 k-blocks: 1.6 cluster tiles.
  const TileSchedule tiles =
      schedule_tiles({8, 20, 160, 50, 1, 100}, kernel, {Split::stream_k, 1, Raster::along_n, 8}, h100()).tiles;
  std::set<int> phases;
  for (int cluster = 0; cluster < tiles.clusters; ++cluster) {
    int time = 0;
    Scheduler scheduler(tiles, cluster);
    for (Work work; scheduler.next(work);) {
      for (int index = 0; index < work.k_blocks(); ++index) phases.insert((100 + work.k_block(index) - time++) % 50);
    }
  }
  EXPECT_EQ(phases, (std::set{0, 20}));
}

TEST(ColumnCut, CoversTheColumnsWithTilesThatDifferByAtMostOneStep) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 2000; ++trial) {
    const auto columns = static_cast<u32>(trial == 0 ? 0x7fffffff : draw(random, 1, 9000));
    const auto tiles = static_cast<u32>(draw(random, 1, 70));
    const ColumnCut cut(columns, tiles, trial % 2 == 0 ? 8 : 16);
    ASSERT_EQ(cut.begin(0), 0U);
    ASSERT_EQ(cut.begin(tiles), columns);
    for (u32 tile = 0; tile < tiles; ++tile) {
      const u32 width = cut.begin(tile + 1) - cut.begin(tile);
      ASSERT_LE(width, static_cast<u32>(cut.widest()));
      ASSERT_TRUE(width >= cut.width || cut.begin(tile + 1) == columns);
    }
  }
}

TEST(Counter, ReadsItsOwnWordsAndNoOthers) {
  for (int tickets = 0; tickets < 40; ++tickets) {
    for (int deliveries = 0; deliveries <= tickets; ++deliveries) {
      EXPECT_EQ(CounterCode::tickets(CounterCode::word(tickets, deliveries), 40), tickets);
    }
  }
  EXPECT_EQ(CounterCode::tickets(CounterCode::word(40, 39), 40), CounterCode::kInvalid);
  for (const u64 fill : {u64{0}, ~u64{0}, u64{0x7fc000007fc00000}, u64{0x7fc07fc07fc07fc0}}) {
    for (u64 added = 0; added < 1000; ++added) {
      EXPECT_EQ(CounterCode::tickets(fill + added * CounterCode::kTicket, CounterCode::kMaxSharers),
                CounterCode::kInvalid);
    }
  }
}

TEST(Counter, NoticesAnyTwoBytesOverwrittenByTheMemorysLastUser) {
  for (int shift = 0; shift <= 48; shift += 8) {
    for (u64 change = 1; change <= 0xffff; ++change) {
      ASSERT_EQ(CounterCode::tickets(CounterCode::kIdle ^ (change << shift), CounterCode::kMaxSharers),
                CounterCode::kInvalid);
    }
  }
}

}  // namespace
}  // namespace raddle::detail
