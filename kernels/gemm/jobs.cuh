// Where a kernel's roles get their tiles. Every source has next(), and done() if it can tell that the last job is out.
// A grouped one goes from a ticket, through the table of groups, to a cluster tile. No cluster tile spans two groups.
#pragma once

#include "kernels/gemm/params.cuh"
#include "kernels/lib/schedule/group_search.cuh"
#include "kernels/lib/schedule/scheduler.cuh"

namespace raddle::detail {

/// A dense GEMM's, by the host's schedule.
template <const MainloopConfig& Config>
class DenseJobs {
 public:
  RADDLE_DEVICE DenseJobs(const GemmParams& params, int cta_rank)
      : params_(params),
        scheduler_(params.schedule, arch::block_index() / Config.cluster_size()),
        cta_rank_(cta_rank) {}

  constexpr bool next(Job& job) {
    if (!scheduler_.next(job.work)) return false;
    job.origin = tile_origin(Config, params_.schedule, job.work.cluster_tile, cta_rank_);
    return true;
  }
  [[nodiscard]] constexpr bool done() const { return scheduler_.done(); }
  [[nodiscard]] constexpr const EpilogueParams& epilogue() const { return params_.epilogue; }

 private:
  const GemmParams& params_;
  Conditional<Config.whole_tiles, WholeTileScheduler, Scheduler> scheduler_;
  int cta_rank_;
};

/// A cluster tile of a group, as two 16-byte words.
struct GroupTile {
  u32 row = 0;
  u32 column = 0;
  u32 column_end = 0;
  int group = kEndOfTable;
  u32 k_begin = 0;
  u32 k_end = 0;
  u32 row_end = 0;
  u32 unused = 0;
};

template <const MainloopConfig& Config>
RADDLE_DEVICE GroupTile find_tile(const GroupTable& table, u32 ticket) {
  constexpr u32 kClusterTileM = table_tile(Config, Side::a);
  constexpr u32 kClusterTileN = table_tile(Config, Side::b);
  const GroupEntry entry = find_entry(table, ticket);
  if (entry.group == kEndOfTable) return {};
  Vector<u32, 4> shape{table.m, table.n, table.k};
  if constexpr (Config.grouped == Grouped::pointer_array) shape = arch::load_global(&table.problems[entry.group].shape);
  const u32 columns = Config.grouped == Grouped::m_grouped ? entry.end - entry.begin : shape[1];
  const u32 across = ceil_div(columns, kClusterTileN);
  // A band is a few tiles of tokens, so that a weight is read by neighbours at one time.
  const TilePlace place = BasicRaster<PlainDivisor>(static_cast<int>(ceil_div(shape[0], kClusterTileM)),
                                                    static_cast<int>(across), table.raster_group, true)
                              .place(static_cast<int>(ticket - entry.first_ticket));
  const u32 row = static_cast<u32>(place.m) * kClusterTileM;
  const auto tile = static_cast<u32>(place.n);
  const u32 k = entry.group == kNoGroup ? 0 : shape[2];
  if constexpr (Config.tokens_along_m()) {
    return {entry.begin + tile * kClusterTileN, row, shape[0], entry.group, 0, k, entry.end};
  } else if constexpr (Config.tokens_along_n()) {
    // Even tiles: a narrow last one would load as much of the weights as a wide one, and multiply little.
    const ColumnCut cut(columns, across, Config.width_step());
    return {row, entry.begin + cut.begin(tile), entry.begin + cut.begin(tile + 1), entry.group, 0, k};
  } else if constexpr (Config.grouped == Grouped::k_grouped) {
    return {row, tile * kClusterTileN, columns, entry.group, entry.begin, entry.end};
  } else {
    return {row, tile * kClusterTileN, columns, entry.group, 0, shape[2]};
  }
}

/// False at the end of the table. WGMMA kernels take one k-block even for no K, which lies outside their operands.
template <const MainloopConfig& Config>
constexpr bool make_job(const GroupTile& cluster_tile, int cta_rank, Job& job) {
  const auto k_blocks = static_cast<int>(ceil_div<u32>(cluster_tile.k_end - cluster_tile.k_begin, Config.tile_k));
  const TileOrigin first{cluster_tile.row, cluster_tile.column, cluster_tile.group, cluster_tile.column_end,
                         cluster_tile.row_end};
  job = {{0, 0, max(k_blocks, Config.uses_wgmma() ? 1 : 0)},
         first.moved(cta_rank % Config.cluster_m * Config.tile_m, cta_rank / Config.cluster_m * Config.tile_n),
         cluster_tile.k_begin,
         cluster_tile.k_end};
  return cluster_tile.group != kEndOfTable;
}

/// For kernels in which every thread looks its tiles up itself. Clusters take the tickets in turn.
template <const MainloopConfig& Config>
class GroupJobs {
 public:
  RADDLE_DEVICE explicit GroupJobs(const GemmParams& params)
      : table_(params.groups), epilogue_(params.epilogue), ticket_(static_cast<u32>(arch::block_index())) {}

  /// Reads the table, so it comes after wait_for_prior_grid().
  RADDLE_DEVICE bool next(Job& job) {
    if (!make_job<Config>(find_tile<Config>(table_, ticket_), 0, job)) return false;
    ticket_ += static_cast<u32>(arch::block_count());
    if constexpr (Config.grouped == Grouped::pointer_array) {
      problem_ = table_.problems + job.origin.batch;
      const Vector<u32, 4> shape = arch::load_global(&problem_->shape);
      const Vector<u64, 2> addresses = arch::load_global(&problem_->addresses[1]);
      const Vector<i64, 2> pitches = arch::load_global(&problem_->pitches[1]);
      epilogue_.d = {pointer_to(addresses[0]), pitches[0], 1, 0};
      epilogue_.c = {pointer_to(addresses[1]), pitches[1], 1, 0};
      epilogue_.m = shape[0];
      epilogue_.n = shape[1];
    }
    return true;
  }
  [[nodiscard]] constexpr bool done() const { return false; }

  /// In a list, the latest job's. The object stays the same.
  [[nodiscard]] constexpr const EpilogueParams& epilogue() const { return epilogue_; }

  /// The latest job's A as (m, k), or B as (n, k), in a list.
  template <Side Which>
  [[nodiscard]] RADDLE_DEVICE Strided<const void> listed() const {
    constexpr int kIndex = Which == Side::a ? 0 : 1;
    constexpr bool kKMajor = (Which == Side::a ? Config.a_major : Config.b_major) == Major::k;
    const i64 ld = arch::load_global(&problem_->pitches[0][kIndex]);
    return {pointer_to(arch::load_global(&problem_->addresses[0][kIndex])), kKMajor ? ld : 1, kKMajor ? 1 : ld, 0};
  }

 private:
  static RADDLE_DEVICE void* pointer_to(u64 address) { return __builtin_bit_cast(void*, address); }

  const GroupTable& table_;
  Conditional<Config.grouped == Grouped::pointer_array, EpilogueParams, const EpilogueParams&> epilogue_;
  u32 ticket_;
  const ListEntry* problem_ = nullptr;
};

}  // namespace raddle::detail
