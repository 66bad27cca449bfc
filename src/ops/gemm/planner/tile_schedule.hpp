// Deals a GEMM's tiles out over the GPU: from a kernel and a Schedule to a TileSchedule, a grid and scratch sizes.
#pragma once

#include <cstdint>
#include <vector>

#include "src/ops/gemm/planner/normalise.hpp"

namespace raddle::detail {

/// The most scratch that a split may take. Repacked operands come on top.
inline constexpr std::int64_t kMaxScratchBytes = 32'000'000;

inline double real(std::int64_t value) { return static_cast<double>(value); }

/// In memory, with an element's share of the scales if it is packed.
inline double element_bytes(const KernelConfig& kernel, Side side) {
  if (side == Side::b || !kernel.decodes()) return size_of(kernel.input);
  return kernel.packing.bits() / 8.0 + real(kernel.packing.record_bytes()) / (kPanelRows * kernel.packing.group);
}

/// In bytes, between the lines of an operand in memory.
std::int64_t line_stride(const Gemm& gemm, const KernelConfig& kernel, Side side);

/// A GEMM cut into one kernel's cluster tiles and k-blocks. The host knows only how many groups and tokens there are,
/// so a grouped one counts as a batch of even groups.
struct Grid {
  std::int64_t tiles_m = 0;
  std::int64_t tiles_n = 0;
  std::int64_t cluster_tiles = 0;  // of the whole batch
  int k_blocks = 0;
  int cluster_ctas = 1;  // blocks in a cluster
  int max_clusters = 0;  // that run at once
  int sm_limit = 0;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  double most_tiles = 0;  // that any numbers can give a grouped GEMM
};

Grid grid_of(const Gemm& gemm, const KernelConfig& kernel, const Gpu& gpu, int sm_limit);

/// Narrows a dynamic-N kernel's tiles as far as that adds no wave, so that the last wave is nearly full.
Grid fitted(Grid grid, const KernelConfig& kernel, const Schedule& schedule);

struct LaunchSchedule {
  const char* refusal = nullptr;  // if set, the rule that the schedule breaks, and nothing else is
  TileSchedule tiles{};
  int cluster_size = 1;
  std::int64_t counter_bytes = 0;
  std::int64_t partial_bytes = 0;
};

/// Whether the raster's bands run along the kernel's own M.
inline bool sweeps_m(const KernelConfig& kernel, const Schedule& schedule) {
  return kernel.grouped != Grouped::none || (schedule.raster == Raster::along_m) != kernel.swap_ab;
}

/// Nothing in `schedule` may be left automatic.
LaunchSchedule schedule_tiles(const Grid& grid, const KernelConfig& kernel, const Schedule& schedule, const Gpu& gpu);

/// Cache hints, and when to let the next launch start.
Hints hints_for(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid, const LaunchSchedule& scheduled,
                const Gpu& gpu);

/// The splits worth estimating that agree with `forced`. Their raster is as in `forced`.
std::vector<Schedule> splits_to_try(const Grid& grid, const Schedule& forced, bool batch_invariant);

}  // namespace raddle::detail
