#include "src/plan/cost.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/geometry.cuh"
#include "src/plan/resources.hpp"
#include "src/plan/traffic.hpp"

namespace raddle::detail {

Estimate estimate(const Product& product, const KernelConfig& kernel, const Grid& grid, const Schedule& schedule,
                  const Deal& deal, const Gpu& gpu) {
  const TileSchedule& tiles = deal.tiles;
  Estimate result;
  result.dram_bytes = dram_read_bytes(product, kernel, grid, schedule, gpu);
  result.l2_bytes = l2_read_bytes(product, grid);
  result.waves = static_cast<double>(grid.patches) / grid.max_workers;

  const double clock = 1600;  // cycles a microsecond
  const double k_bytes = kernel.tile_k * size_of(kernel.input);
  double mma = kernel.tile_m * std::max(kernel.tile_n, 64) * k_bytes / 4096;
  if (!kernel.uses_wgmma()) mma = kernel.tile_m * kernel.tile_n * k_bytes / 2400 * resident_blocks(kernel, gpu);
  const double step = std::max({mma, stage_bytes(kernel) / 64.0, 1000.0 / (kernel.stages - 1)}) / clock;
  int at_once = tiles.workers;
  if (tiles.reduction == Reduction::cluster) {
    at_once = std::min(at_once, gpu.clusters.at(static_cast<std::size_t>(deal.cluster)) * schedule.slices *
                                    resident_blocks(kernel, gpu));
  }
  const double whole = ceil_div(tiles.whole_patches, at_once);
  double steps = whole * grid.steps;
  const double tile_bytes = kernel.tile_m * kernel.tile_n * size_of(kernel.epilogue.d_type);
  double extra = 2 + tile_bytes / 30e3 + whole * (kernel.family == Family::pingpong ? 0.05 : 0.3);
  if (tiles.shares > 0) {
    steps += ceil_div(tiles.shares, at_once) * ceil_div(tiles.shared_patches * grid.steps, tiles.shares);
    const double sharers = std::max(2.0, std::ceil(1.0 * tiles.shares / tiles.shared_patches));
    const double move = partial_bytes(kernel) / 50e3;
    extra += tiles.reduction == Reduction::cluster    ? 0.7 + move
             : tiles.reduction == Reduction::parallel ? 2.5 + 2 * move
                                                      : 1 + sharers * (move + 0.4);
  }
  const double dram = (result.dram_bytes + static_cast<double>(grid.patches) * grid.members * tile_bytes) /
                      (gpu.dram_bytes_per_second * 0.9e-6);
  const double l2 = result.l2_bytes / 6e6;
  result.microseconds = extra + std::pow(std::pow(steps * step, 8) + std::pow(dram, 8) + std::pow(l2, 8), 0.125) +
                        2 * static_cast<double>(product.repack_bytes) / 2.8e6;
  return result;
}

}  // namespace raddle::detail
