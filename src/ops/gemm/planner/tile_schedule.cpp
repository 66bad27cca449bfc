
#include <algorithm>
#include <limits>

#include <cmath>
#include "kernels/gemm/reduction/counter.cuh"
#include "kernels/gemm_sm90/producer/config.cuh"
#include "src/ops/gemm/planner/catalogue.hpp"
#include "src/ops/gemm/planner/tile_schedule.hpp"

namespace raddle::detail {
namespace {

constexpr std::int64_t kMaxIndex = std::numeric_limits<int>::max();

/// The last cluster tiles of a grid, and the shares that they are cut into.
struct Cut {
  std::int64_t cluster_tiles = 0;
  std::int64_t shares = 0;
};

Cut cut_of(const Grid& grid, const Schedule& schedule) {
  const std::int64_t tail = grid.cluster_tiles % grid.max_clusters;
  const auto streamed = [&](std::int64_t cluster_tiles) {
    return Cut{cluster_tiles, std::min<std::int64_t>(grid.max_clusters, cluster_tiles * grid.k_blocks)};
  };
  switch (schedule.split) {
    case Split::serial:
    case Split::parallel:
    case Split::cluster:
      return {grid.cluster_tiles, grid.cluster_tiles * schedule.slices};
    case Split::stream_k:
      return streamed(grid.cluster_tiles);
    case Split::hybrid:
      if (schedule.slices > 1) return {tail, tail * schedule.slices};
      return tail == 0 ? Cut{} : streamed(std::min(grid.cluster_tiles, tail + grid.max_clusters));
    case Split::automatic:
    case Split::none:
      break;
  }
  return {};
}

/// Makes `grid` that of the groups that are expected to have work. `rows` is its extent that groups of rows divide.
void even_groups(const Grouping& groups, Grid& grid, std::int64_t& rows) {
  constexpr std::int64_t kTypicalSide = 1024;
  grid.batch = std::max(groups.count, 1);
  if (groups.form == Grouped::pointer_array) grid.m = grid.n = grid.k = kTypicalSide;
  if (groups.form == Grouped::k_grouped) grid.k = ceil_div(grid.k, grid.batch);
  if (groups.form != Grouped::m_grouped) return;
  // A mask's capacity is for the worst routing, so most of it is spare.
  const double tokens = real(rows) * (groups.counting == Counting::masked ? real(grid.batch) / 4 : 1);
  const double busy = real(grid.batch) * (1 - std::exp(-tokens / real(grid.batch)));
  rows = std::llround(std::ceil(tokens / busy));
  grid.batch = std::llround(std::ceil(busy));
}

LaunchSchedule schedule_groups(const Grid& grid, const Schedule& schedule, int cluster) {
  if (schedule.split != Split::none || schedule.slices > 1) return {"grouped GEMMs do not split K"};
  if (schedule.raster != Raster::automatic) return {"grouped GEMMs have one raster order"};
  LaunchSchedule result{.cluster_size = cluster};
  result.tiles.clusters = static_cast<int>(std::min<double>(grid.max_clusters, grid.most_tiles));
  return result;
}

const char* broken_cluster_rule(const Grid& grid, const KernelConfig& kernel, int slices, const Gpu& gpu) {
  const std::int64_t size = std::int64_t{grid.cluster_ctas} * slices;
  if (size > kMaxClusterSize) return "a cluster has at most 8 blocks, those that share a multicast included";
  if (gpu.clusters.at(static_cast<std::size_t>(size)) == 0) return "the GPU has no clusters of that size";
  if (grid.sm_limit > 0 && grid.cluster_tiles * size > grid.sm_limit) {
    return "a split in a cluster takes a block for each slice, and they exceed sm_limit";
  }
  if (!reduces_in_cluster(kernel)) return "a split in a cluster takes a multicast tile of at most 16384 elements";
  if (partial_bytes(kernel) > kernel.stages * stage_bytes(kernel)) return "the tile's sums do not fit its stages";
  return nullptr;
}

}  // namespace

std::int64_t line_stride(const Gemm& gemm, const KernelConfig& kernel, Side side) {
  if (kernel.decodes() && side == Side::a) return kCodeLineBytes;
  const Matrix& matrix = (side == Side::a ? gemm.a : gemm.b).matrix;
  return (operand_shape(kernel, side).rows_are_lines ? matrix.row_stride : matrix.column_stride) *
         size_of(matrix.dtype);
}

Grid grid_of(const Gemm& gemm, const KernelConfig& kernel, const Gpu& gpu, int sm_limit) {
  const Matrix& d = gemm.d.matrix;
  Grid grid{.m = d.rows, .n = d.columns, .k = gemm.a.matrix.columns, .batch = d.batch};
  const std::int64_t height = std::int64_t{kernel.tile_m} * kernel.cluster_m;
  const std::int64_t width = std::int64_t{kernel.tile_n} * kernel.cluster_n;
  if (const std::optional<Grouping>& groups = gemm.groups) {
    std::int64_t& tokens = kernel.tokens_along_m() ? grid.m : grid.n;  // the table has them along N
    const std::int64_t features = kernel.tokens_along_m() ? grid.n : grid.m;
    const bool divided = groups->form == Grouped::m_grouped && groups->counting != Counting::masked;
    const double across = real(ceil_div<std::int64_t>(tokens, table_tile(kernel, Side::b)));
    grid.most_tiles =
        groups->form == Grouped::pointer_array
            ? kMaxIndex
            : real(ceil_div<std::int64_t>(features, table_tile(kernel, Side::a))) *
                  (divided ? across + std::min(real(groups->count + 1), real(tokens)) : across * groups->count);
    even_groups(*groups, grid, tokens);
  }
  grid.tiles_m = ceil_div(grid.m, height);
  grid.tiles_n = ceil_div(grid.n, width);
  grid.cluster_tiles = std::min(grid.tiles_m * grid.tiles_n, kMaxIndex + 1) * grid.batch;
  // With a K of 0, the Hopper kernel takes one k-block of zeros.
  grid.k_blocks =
      std::max(static_cast<int>(ceil_div<std::int64_t>(grid.k, kernel.tile_k)), kernel.uses_wgmma() ? 1 : 0);
  grid.cluster_ctas = kernel.cluster_size();
  grid.sm_limit = sm_limit < gpu.sms ? sm_limit : 0;
  // Room for a second Hopper block is left to the next launch.
  grid.max_clusters = grid.cluster_ctas > 1 ? gpu.clusters.at(static_cast<std::size_t>(grid.cluster_ctas))
                                            : gpu.sms * (kernel.uses_wgmma() ? 1 : resident_blocks(kernel, gpu));
  if (grid.sm_limit > 0) grid.max_clusters = std::min(grid.max_clusters, grid.sm_limit / grid.cluster_ctas);
  return grid;
}

Grid fitted(Grid grid, const KernelConfig& kernel, const Schedule& schedule) {
  const bool streams = schedule.split == Split::stream_k || schedule.split == Split::hybrid;
  if (!kernel.dynamic_n() || kernel.grouped != Grouped::none || streams || grid.max_clusters == 0 ||
      grid.cluster_tiles > kMaxIndex)
    return grid;
  const std::int64_t per_column = grid.cluster_tiles / grid.tiles_n;
  const std::int64_t pieces = per_column * schedule.slices;
  const std::int64_t room = round_up<std::int64_t>(pieces * grid.tiles_n, grid.max_clusters) / pieces;
  // Tiles narrower than the narrowest WGMMA save nothing.
  grid.tiles_n = std::min(room, ceil_div(grid.n, std::int64_t{kernel.least_n} * kernel.cluster_n));
  grid.cluster_tiles = per_column * grid.tiles_n;
  return grid;
}

LaunchSchedule schedule_tiles(const Grid& grid, const KernelConfig& kernel, const Schedule& schedule, const Gpu& gpu) {
  if (grid.max_clusters == 0) return {"its cluster has more blocks than sm_limit allows"};
  if (std::max(real(grid.cluster_tiles), grid.most_tiles) > kMaxIndex) return {"a GEMM has at most 2^31 - 1 tiles"};
  if (kernel.grouped != Grouped::none) return schedule_groups(grid, schedule, grid.cluster_ctas);
  if (schedule.slices > std::max(grid.k_blocks, 1)) return {"there are more slices than steps of K"};

  LaunchSchedule result;
  TileSchedule& tiles = result.tiles;
  tiles.raster = RasterOrder(static_cast<int>(grid.tiles_m), static_cast<int>(grid.tiles_n), schedule.raster_group,
                             sweeps_m(kernel, schedule));
  tiles.columns = ColumnCut(static_cast<u32>(grid.n), static_cast<u32>(grid.tiles_n * kernel.cluster_n),
                            static_cast<u32>(kernel.width_step()));
  tiles.k_blocks = grid.k_blocks;
  tiles.whole_tiles = static_cast<int>(grid.cluster_tiles);
  result.cluster_size = grid.cluster_ctas;

  const Cut cut = cut_of(grid, schedule);
  if (cut.shares == 0 || cut.shares == cut.cluster_tiles) {
    // The fewest clusters that need no more waves: the last wave is then as full as the others.
    tiles.clusters =
        static_cast<int>(ceil_div(grid.cluster_tiles, ceil_div<std::int64_t>(grid.cluster_tiles, grid.max_clusters)));
    return result;
  }
  if (kernel.whole_tiles) return {"the kernel takes only whole tiles"};
  if (cut.cluster_tiles * grid.k_blocks > kMaxIndex / cut.shares || schedule.slices > CounterCode::kMaxSharers) {
    return {"the split has too many pieces: shares times shared steps must be under 2^31"};
  }
  const Reduction reduction = schedule.split == Split::cluster    ? Reduction::cluster
                              : schedule.split == Split::parallel ? Reduction::parallel
                                                                  : Reduction::serial;
  tiles.share_out(static_cast<int>(cut.cluster_tiles), static_cast<int>(cut.shares), reduction);
  if (!suits_epilogue(tiles, kernel)) return {"the fused epilogue cannot finish that split"};
  if (reduction == Reduction::cluster) {
    if (const char* rule = broken_cluster_rule(grid, kernel, schedule.slices, gpu)) return {rule};
    tiles.clusters = tiles.shares;
    result.cluster_size *= schedule.slices;
    return result;
  }
  tiles.clusters = std::min(grid.max_clusters, std::max(tiles.whole_tiles, tiles.shares));
  result.partial_bytes = std::int64_t{tiles.slot_count()} * grid.cluster_ctas * partial_bytes(kernel);
  if (reduction == Reduction::serial) {
    result.counter_bytes =
        round_up<std::int64_t>(cut.cluster_tiles * grid.cluster_ctas * reduction_teams(kernel) * 8, 256);
  }
  if (result.counter_bytes + result.partial_bytes > kMaxScratchBytes) {
    return {"its partial sums would take more than 32 MB of workspace"};
  }
  return result;
}

std::vector<Schedule> splits_to_try(const Grid& grid, const Schedule& forced, bool batch_invariant) {
  std::vector<Schedule> schedules;
  const auto offer = [&](Split split, std::int64_t slices) {
    const Schedule schedule{split, static_cast<int>(slices), forced.raster, forced.raster_group};
    const bool allowed = (forced.split == Split::automatic || forced.split == split) &&
                         (forced.slices == 0 || forced.slices == slices) && (split == Split::none || !batch_invariant);
    if (allowed && std::find(schedules.begin(), schedules.end(), schedule) == schedules.end()) {
      schedules.push_back(schedule);
    }
  };
  const auto offer_split_k = [&](std::int64_t slices) {
    for (const Split split : {Split::serial, Split::parallel, Split::cluster}) offer(split, slices);
  };

  offer(Split::none, 1);
  if (forced.split != Split::automatic || forced.slices > 1) {
    // What was asked for runs whether or not it pays.
    const int slices = forced.slices > 0 ? forced.slices : std::clamp(grid.k_blocks, 1, 2);
    offer_split_k(slices);
    offer(Split::stream_k, 1);
    if (forced.split == Split::hybrid) offer(Split::hybrid, std::max(forced.slices, 1));
  }
  if (grid.max_clusters == 0 || grid.k_blocks < 2) return schedules;

  const std::int64_t tail = grid.cluster_tiles % grid.max_clusters;
  if (tail == 0) return schedules;
  const std::int64_t most = std::min<std::int64_t>(grid.max_clusters / tail, grid.k_blocks);
  if (grid.cluster_tiles < grid.max_clusters) {
    for (const std::int64_t slices :
         {std::int64_t{2}, std::int64_t{3}, std::int64_t{4}, std::int64_t{6}, std::int64_t{8}, most / 2, most}) {
      if (slices >= 2 && slices <= most) offer_split_k(slices);
    }
    offer(Split::stream_k, 1);
  } else {
    offer(Split::hybrid, 1);
    for (std::int64_t slices = 2; slices <= std::min<std::int64_t>(most, 4); ++slices) offer(Split::hybrid, slices);
  }
  return schedules;
}

}  // namespace raddle::detail
