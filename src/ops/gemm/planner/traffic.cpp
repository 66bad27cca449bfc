#include "src/ops/gemm/planner/cost.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace raddle::detail {
namespace {

/// The share of L2 that holds on to operands. Its two halves each keep a copy of what their own SMs read.
constexpr double kUsefulL2 = 0.5;

/// What a byte from L2 costs beside one from DRAM.
constexpr double kL2ByteCost = 0.12;

/// One operand, as the raster meets it.
struct Panels {
  double count;  // of cluster tile rows, or columns
  double bytes;  // of each, over all of K

  [[nodiscard]] double total() const { return count * bytes; }
};

}  // namespace

double dram_read_bytes(const KernelConfig& kernel, const Grid& grid, const Schedule& schedule, const Gpu& gpu) {
  const double a_bytes = real(grid.m) * real(grid.k) * element_bytes(kernel, Side::a);
  const double b_bytes = real(grid.n) * real(grid.k) * element_bytes(kernel, Side::b);
  if (kernel.grouped != Grouped::none) return real(grid.batch) * (a_bytes + b_bytes);
  Panels across{real(grid.tiles_m), a_bytes / real(grid.tiles_m)};
  Panels along{real(grid.tiles_n), b_bytes / real(grid.tiles_n)};
  if (sweeps_m(kernel, schedule)) std::swap(across, along);

  // The blocks of a wave walk K together, so L2 serves all but the first read of each panel that the wave touches.
  const double cluster_tiles = across.count * along.count;
  const double wave = std::clamp<double>(grid.max_clusters, 1, cluster_tiles);
  const double width = std::min(across.count, std::max<double>(schedule.raster_group, wave / along.count));
  const double length = std::min(along.count, std::ceil(wave / width));
  const double footprint = width * across.bytes + length * along.bytes;

  // From wave to wave, a panel survives if everything that passes through L2 in between fits.
  const double room = kUsefulL2 * real(gpu.l2_bytes);
  const double output = wave / cluster_tiles * real(grid.m) * real(grid.n) * size_of(kernel.epilogue.d_type);
  const auto lost = [room](double bytes) { return std::clamp(bytes / room - 0.75, 0.0, 0.5) * 2; };
  const double waves_per_band = std::max(1.0, width * along.count / wave);
  const double bands = std::ceil(across.count / width);
  const double band_bytes = width * across.bytes + along.total() + output * waves_per_band;
  const double across_reads = 1 + (waves_per_band - 1) * lost(footprint + output);
  const double along_reads = 1 + (bands - 1) * lost(band_bytes);
  return real(grid.batch) * (across.total() * across_reads + along.total() * along_reads);
}

PerOperand l2_read_bytes(const KernelConfig& kernel, const Grid& grid) {
  const double depth = real(grid.k) * real(grid.batch);
  return {real(grid.m) * real(grid.tiles_n) * depth * element_bytes(kernel, Side::a),
          real(grid.n) * real(grid.tiles_m) * depth * element_bytes(kernel, Side::b)};
}

PerOperand merged_shares(const KernelConfig& kernel, const Grid& grid, const Schedule& schedule, const Rates& rates) {
  if (kernel.grouped != Grouped::none) return {1, 1};
  const bool along_m = sweeps_m(kernel, schedule);
  const double breadth = real(along_m ? grid.tiles_n : grid.tiles_m);
  const double length = real(along_m ? grid.tiles_m : grid.tiles_n);
  const double slices = schedule.split == Split::cluster ? schedule.slices : 1;
  const double neighbours = std::clamp(rates.merging_sms / grid.cluster_ctas / slices, 1.0, breadth * length);
  // The panels that neighbours read between them, wherever in a band they start.
  const double width = std::min<double>(schedule.raster_group, breadth);
  double rows = std::clamp(width, neighbours / length, neighbours);
  double columns = std::min(1 + (neighbours - 1) / width, length);
  if (along_m) std::swap(rows, columns);
  return {kernel.cluster_n > 1 ? 1 : rows / neighbours, kernel.cluster_m > 1 ? 1 : columns / neighbours};
}

Schedule with_best_raster(const KernelConfig& kernel, const Grid& grid, Schedule forced, const Gpu& gpu) {
  const PerOperand l2 = l2_read_bytes(kernel, grid);
  Schedule best = forced;
  double least = std::numeric_limits<double>::infinity();
  for (const Raster raster : {Raster::along_n, Raster::along_m}) {
    if (forced.raster != Raster::automatic && forced.raster != raster) continue;
    for (const int group : {8, 16, 12, 6, 4, 24, 32}) {
      const Schedule schedule{forced.split, forced.slices, raster,
                              forced.raster_group > 0 ? forced.raster_group : group};
      const PerOperand merged = merged_shares(kernel, grid, schedule, {});
      const double bytes =
          dram_read_bytes(kernel, grid, schedule, gpu) + kL2ByteCost * (l2.a * merged.a + l2.b * merged.b);
      if (bytes < least * 0.99) {
        least = bytes;
        best = schedule;
      }
      if (forced.raster_group > 0) break;
    }
  }
  return best;
}

}  // namespace raddle::detail
