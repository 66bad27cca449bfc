
#include <algorithm>
#include <cmath>

#include "kernels/gemm_sm90/config.cuh"
#include "src/ops/gemm/planner/tile_schedule.hpp"

namespace raddle::detail {
namespace {

/// Up to this many tokens, a GEMM is bound by reading its weights.
constexpr std::int64_t kMostStreamingTokens = 128;
/// Likewise in each group: its weight is then read once, and is not worth keeping in L2.
constexpr std::int64_t kMostStreamingGroup = 32;
/// From a launch's last load to the next one's first. A longer prefetch holds up the loads that are needed at once.
constexpr double kIdleSeconds = 1.35e-6;
/// From a release until the next launch is at its prefetch, less the time that the last loads take.
constexpr double kStartSeconds = 0.9e-6;
/// Where there is no launch to wait for, the first loads queue behind the prefetches. With more tokens, the consumer
/// cannot make up for so late a start.
constexpr std::int64_t kFewTokens = 16;
constexpr int kShortPrefetch = 1;
/// Operands this small cost nothing but their latency.
constexpr double kSmallBytes = 1.5e6;
constexpr int kSmallPrefetch = 4;

/// Blocks drift apart only over a long launch, and that matters only where tiles share operands that L2 cannot hold.
u32 paced_periods(const KernelConfig& kernel, const Grid& grid, const TileSchedule& tiles, const Gpu& gpu) {
  constexpr std::int64_t kLeastKBlocks = 400;
  const std::int64_t k_blocks = std::int64_t{tiles.whole_tiles / tiles.clusters} * tiles.k_blocks;  // of every block
  const double bytes = real(grid.m + grid.n) * real(grid.k) * size_of(kernel.input);
  const bool pays = k_blocks >= kLeastKBlocks && std::min(grid.tiles_m, grid.tiles_n) > 1 && bytes > real(gpu.l2_bytes);
  return can_be_paced(kernel) && pays ? static_cast<u32>(std::min(k_blocks, kMaxExtent) / kPacePeriod) : 0;
}

}  // namespace

/// When an operand streams through once, DRAM would idle between launches. So a launch lets the next one start shortly
/// before its loads dry up, and that one prefetches while it waits. That takes room for both on an SM, and blocks that
/// end together, which they do not in a long launch.
Hints hints_for(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid, const LaunchSchedule& scheduled,
                const Gpu& gpu) {
  Hints hints;
  hints.a.read_once = kernel.tokens_along_n() && grid.n <= kMostStreamingGroup;
  hints.b.read_once = kernel.tokens_along_m() && grid.m <= kMostStreamingGroup;
  if (!kernel.uses_wgmma() || kernel.grouped != Grouped::none) return hints;
  hints.paced_periods = paced_periods(kernel, grid, scheduled.tiles, gpu);
  if (can_keep_operands(kernel) && grid.batch == 1 && scheduled.tiles.shares == 0 &&
      kernel.stages % grid.k_blocks == 0) {
    hints.a.stays = grid.tiles_m == 1;
    hints.b.stays = grid.tiles_n == 1;
  }
  const bool overlaps = hopper_config(kernel).blocks_per_sm == 2 && grid.cluster_tiles <= grid.max_clusters;
  const double bytes = (real(grid.m) * element_bytes(kernel, Side::a) + real(grid.n) * element_bytes(kernel, Side::b)) *
                       real(grid.k * grid.batch);
  if (bytes <= kSmallBytes) {
    hints.a.prefetch_k_blocks = hints.b.prefetch_k_blocks = overlaps ? kSmallPrefetch : 0;
    return hints;
  }

  const Side side = grid.m > grid.n ? Side::a : Side::b;
  const auto [tokens, features] = std::minmax({grid.m, grid.n});
  OperandHints& streamed = side == Side::a ? hints.a : hints.b;
  // A line that two k-blocks or two tiles share must stay until both have read it. And beside a large D, L2 would fill
  // up with lines that have yet to be written back.
  const double output = real(grid.m) * real(grid.n) * real(grid.batch) * size_of(kernel.epilogue.d_type);
  streamed.read_once = tokens <= kMostStreamingTokens && features > 4 * tokens &&
                       (side == Side::a ? grid.tiles_n : grid.tiles_m) == 1 &&
                       line_stride(gemm, kernel, side) % 128 == 0 && 5 * output < real(gpu.l2_bytes);
  if (!streamed.read_once || !overlaps || grid.cluster_ctas > 1 || bytes > 2 * real(gpu.l2_bytes)) return hints;

  const double k_block_seconds = real(scheduled.tiles.clusters) * (side == Side::a ? kernel.tile_m : kernel.tile_n) *
                                 kernel.tile_k * element_bytes(kernel, side) / gpu.dram_bytes_per_second;
  const int most = tokens > kFewTokens ? kShortPrefetch : kernel.stages;
  streamed.prefetch_k_blocks = std::min(most, static_cast<int>(std::lround(kIdleSeconds / k_block_seconds)));
  hints.release_k_blocks = static_cast<int>(std::lround(kStartSeconds / k_block_seconds));
  return hints;
}

}  // namespace raddle::detail
