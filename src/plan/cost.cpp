#include "src/plan/cost.hpp"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>

#include "kernels/geometry.cuh"
#include "src/plan/hints.hpp"
#include "src/plan/resources.hpp"
#include "src/plan/traffic.hpp"

namespace raddle::detail {
namespace {

/// All times are in nanoseconds.
class Model {
 public:
  Model(const Product& product, const KernelConfig& kernel, const Grid& grid, const Deal& deal, const Gpu& gpu,
        const Rates& rates)
      : product_(product),
        kernel_(kernel),
        grid_(grid),
        deal_(deal),
        tiles_(deal.tiles),
        gpu_(gpu),
        rates_(rates),
        geometry_(kernel.uses_wgmma() ? hopper_geometry(kernel) : HopperGeometry{}),
        output_bytes_(real(product.m()) * real(product.n()) * real(product.batch()) * size_of(kernel.epilogue.d_type)),
        tile_bytes_(output_bytes_ / real(grid.patches * grid.members)) {}

  /// Steps can be skewed, so that blocks do not meet in L2.
  [[nodiscard]] double skewed_bytes(double dram_bytes, double l2_bytes) const {
    if (tiles_.shares <= tiles_.shared_patches || tiles_.shares % tiles_.shared_patches == 0) return 0;
    const double share = tiles_.shared_patches / real(grid_.patches);
    const double overflow = std::clamp(dram_bytes * share / real(gpu_.l2_bytes) - 0.25, 0.0, 1.0);
    return std::max(l2_bytes - dram_bytes, 0.0) * share * overflow * rates_.stream_skew;
  }

  /// The bytes in whole, aligned lines that would keep L2 as busy as these of an operand do.
  [[nodiscard]] double l2_load(Side side, double bytes, double merged) const {
    return bytes * (merged + rates_.unmerged * (1 - merged)) * (1 + rates_.l2_straddle * straddling(side));
  }

  [[nodiscard]] double time(double dram_bytes, double l2_bytes) const {
    const Occupancy place = occupancy();
    const double whole = ceil_div(tiles_.whole_patches, place.workers);
    const double shares = ceil_div(tiles_.shares, place.workers);
    const double share_steps = shares == 0 ? 0 : ceil_div(tiles_.shared_patches * grid_.steps, tiles_.shares);
    const double steps = std::max(whole * grid_.steps + shares * share_steps, 1.0);
    const double pieces = whole + (shares == 0 ? 0 : shares * std::ceil(share_steps / grid_.steps));

    const double step = step_time(place.blocks_per_sm, dram_bytes / dram_rate() / steps);
    const double work = steps * step + (pieces - 1) * exposed_between_tiles(steps / pieces * step);
    const double last_wave = std::min(1.0, place.workers / real(grid_.patches)) * output_bytes_;
    const double dram = (dram_bytes + output_bytes_) / dram_rate();
    const double l2 = l2_bytes / rates_.l2_read + (output_bytes_ - last_wave) / rates_.l2_write;
    const double power = rates_.l2_energy * l2 + rates_.dram_energy * dram;
    const double end = shares * reduction() + last_store(last_wave);
    return start() + overlapped({work + power + end, l2 + end, dram + rates_.exposed_end * end}) +
           rates_.work_energy * work + 1000 * repack_microseconds(product_, gpu_, rates_);
  }

 private:
  struct Occupancy {
    int workers;  // at once
    double blocks_per_sm;
  };

  [[nodiscard]] double overlapped(std::initializer_list<double> limits) const {
    return soft_maximum(limits, rates_.sharpness);
  }

  [[nodiscard]] double dram_rate() const { return gpu_.dram_bytes_per_second * 1e-9 * rates_.dram_efficiency; }

  [[nodiscard]] Occupancy occupancy() const {
    if (tiles_.reduction != Reduction::cluster) {
      return {tiles_.workers, std::ceil(real(std::int64_t{tiles_.workers} * grid_.members) / gpu_.sms)};
    }
    const int alone = gpu_.clusters.at(static_cast<std::size_t>(deal_.cluster)) * deal_.cluster / grid_.members;
    const int workers = std::min(tiles_.workers, alone * resident_blocks(kernel_, gpu_));
    return {workers, real(ceil_div(workers, alone))};
  }

  /// The share of an operand's lines, in a box, that cross from one 128-byte line of memory into the next.
  [[nodiscard]] double straddling(Side side) const {
    const Input& input = side == Side::a ? product_.a : product_.b;
    const Matrix& matrix = input.operand.matrix;
    const std::int64_t pitch =
        (input.major == Major::k ? matrix.row_stride : matrix.column_stride) * size_of(matrix.dtype);
    return std::max(0.0, real(operand_shape(kernel_, side).width() - std::gcd<std::int64_t>(pitch, 128)) / 128);
  }

  /// The copy engine's time for this block's part of one step of an operand.
  [[nodiscard]] double copy_time(Side side) const {
    const TileShape shape = operand_shape(kernel_, side);
    const double tile = side == Side::a ? kernel_.tile_m : width();
    const double extent = real(side == Side::a ? product_.m() : product_.n());
    const double patch = tile * (side == Side::a ? kernel_.cluster_m : kernel_.cluster_n);
    const double covered = patch * real(side == Side::a ? grid_.patches_m : grid_.patches_n);
    const double outside = std::clamp((covered - extent) / tile * multicast_count(kernel_, side), 0.0, 1.0);
    const double lines = real(shape.lines * shape.slabs()) * (side == Side::a ? 1 : tile / kernel_.tile_n);
    return lines / multicast_count(kernel_, side) *
           (rates_.request * (1 + rates_.straddle * straddling(side)) +
            outside * (multicast_count(kernel_, side) > 1 ? rates_.multicast_zero_fill : rates_.zero_fill));
  }

  /// The mean of the busiest block's tiles, which may have one wide tile more than its due.
  [[nodiscard]] double width() const {
    if (!kernel_.flexible()) return kernel_.tile_n;
    const ColumnCut& cut = tiles_.columns;
    const double waves = std::ceil(real(grid_.patches) / grid_.max_workers);
    const double wide = std::ceil(waves * cut.wide / real(grid_.patches_n * kernel_.cluster_n)) / waves;
    return std::max<double>(kernel_.least_n, cut.width + wide * cut.step);
  }

  [[nodiscard]] double step_time(double blocks_per_sm, double dram) const {
    const double k_bytes = kernel_.tile_k * size_of(kernel_.input);
    // Hopper's tensor cores take 4096 products of a byte a cycle.
    const double tensor = kernel_.tile_m * width() * k_bytes / 4096 * rates_.cycle;
    const double ingress = (kernel_.tile_m + width()) * k_bytes / rates_.ingress * blocks_per_sm;
    const double dram_load = dram / overlapped({dram, tensor});
    const double latency =
        (rates_.load_latency + dram_load * rates_.queueing + (grid_.members > 1 ? rates_.multicast_latency : 0)) /
        (kernel_.stages - 0.5);
    if (!kernel_.uses_wgmma()) {
      const bool exact = kernel_.input == DType::f32 && !kernel_.tf32;
      const double slowdown = exact ? 10 : gpu_.arch == 90 ? 1.7 : 2.2;
      const double reads = (kernel_.tile_m * kernel_.warps_n + kernel_.tile_n * kernel_.warps_m) * k_bytes;
      return overlapped(
          {tensor * slowdown * blocks_per_sm, 2 * reads / rates_.shared_read * blocks_per_sm, ingress, latency});
    }
    const double copies = (copy_time(Side::a) + copy_time(Side::b)) * blocks_per_sm;
    const double math = wgmma_step_time(kernel_, width(), rates_) * blocks_per_sm +
                        (kernel_.warps_m == 4 && geometry_.row_blocks == 1 ? rates_.lone_consumer : 0);
    return soft_maximum({math, ingress, copies, latency}, rates_.step_sharpness) + rates_.step_overhead +
           (kernel_.flexible() ? rates_.flexible_step : 0);
  }

  /// From sums to the staging buffer, for the whole tile however little of it is inside D.
  [[nodiscard]] double finishing() const {
    const EpilogueConfig& epilogue = kernel_.epilogue;
    const bool curved = epilogue.activation > Activation::relu || epilogue.expression != 0;
    const bool loads = epilogue.has_c || epilogue.count_extras(ExtraConfig::Kind::matrix) > 0;
    const double batches = kernel_.uses_wgmma() ? geometry_.sums / 4.0 / geometry_.epilogue_batch : 0;
    return partial_bytes(kernel_) / rates_.finish + (curved ? geometry_.sums * rates_.curve : 0) +
           (loads ? batches * rates_.addend_load : 0);
  }

  /// What the tensor cores wait between one tile and the next.
  [[nodiscard]] double exposed_between_tiles(double mainloop) const {
    if (!kernel_.uses_wgmma()) return rates_.load_latency + tile_bytes_ / rates_.direct_store;
    const double rate = kernel_.epilogue.d_aligned ? rates_.store : rates_.thread_store;
    const double finish = rates_.tile_overhead + finishing();
    if (kernel_.family == Family::pingpong) {
      return overlapped({mainloop, (mainloop + finish + tile_bytes_ / rate + geometry_.rounds * rates_.round) / 2,
                         tile_bytes_ / rate}) -
             mainloop;
    }
    const int waits = std::max(0, geometry_.rounds - geometry_.held_rounds - (kernel_.epilogue.d_aligned ? 1 : 0));
    const double exposed = finish + (kernel_.flexible() ? rates_.flexible_tile : 0) +
                           waits * (rates_.round + tile_bytes_ / rate / geometry_.rounds);
    return overlapped({mainloop + exposed, tile_bytes_ / rate + geometry_.rounds * rates_.round}) - mainloop;
  }

  [[nodiscard]] double start() const {
    const Hints hints = hints_for(product_, kernel_, grid_, deal_, gpu_);
    // Blocks start late only if they must wait for the SMs of the launch before.
    const bool late = 2 * tiles_.workers * grid_.members > gpu_.sms * std::max(geometry_.blocks_per_sm, 1);
    return rates_.launch + (late ? rates_.late_launch : 0) + (deal_.cluster > 1 ? rates_.cluster_launch : 0) +
           (hints.a.prefetch_steps + hints.b.prefetch_steps > 0 ? 0 : rates_.first_load) +
           stage_bytes(kernel_) / rates_.first_stage;
  }

  [[nodiscard]] double last_store(double wave_bytes) const {
    if (tiles_.reduction != Reduction::serial) return 0;
    const double rate = !kernel_.uses_wgmma()        ? rates_.direct_store
                        : kernel_.epilogue.d_aligned ? rates_.store
                                                     : rates_.thread_store;
    return finishing() * (kernel_.warps_m == 4 ? 2 : 1) + geometry_.rounds * rates_.round +
           overlapped({tile_bytes_ / rate, wave_bytes / rates_.l2_write});
  }

  [[nodiscard]] double reduction() const {
    if (tiles_.shares == 0) return 0;
    const double partial = partial_bytes(kernel_);
    const double slices = real(tiles_.shares) / tiles_.shared_patches;
    const double blocks = std::min(tiles_.shares, tiles_.workers) * grid_.members;
    if (tiles_.reduction == Reduction::cluster) {
      return rates_.cluster_latency + partial / rates_.cluster_exchange + tile_bytes_ / slices / rates_.direct_store;
    }
    if (tiles_.reduction == Reduction::parallel) {
      return overlapped({partial / rates_.partial_write, partial * blocks / rates_.l2_write}) + rates_.reduce_launch +
             slices * rates_.reduce_latency + partial * blocks / rates_.l2_read +
             output_bytes_ / gpu_.sms / rates_.direct_store;
    }
    const bool even = tiles_.shares % tiles_.shared_patches == 0;
    const double others = even ? slices - 1 : slices <= 1 ? 1 : std::ceil(slices);
    const double writes = !even && slices > 1 ? 2 : 1;
    const double batches = kernel_.uses_wgmma() ? geometry_.sums / 4.0 / geometry_.epilogue_batch : partial / 8192;
    // Under Stream-K every block gathers, and all of them at the end.
    return rates_.serial_latency + (even ? 0 : partial * blocks / rates_.stream_gather) +
           writes * overlapped(
                        {partial / rates_.partial_write, partial * blocks * others / (others + 1) / rates_.l2_write}) +
           others * (partial / rates_.partial_read + batches * rates_.gather_latency);
  }

  const Product& product_;
  const KernelConfig& kernel_;
  const Grid& grid_;
  const Deal& deal_;
  const TileSchedule& tiles_;
  const Gpu& gpu_;
  const Rates& rates_;
  HopperGeometry geometry_;
  double output_bytes_;
  double tile_bytes_;  // of D, on average
};

}  // namespace

double soft_maximum(std::initializer_list<double> limits, double sharpness) {
  double sum = 0;
  for (const double limit : limits) sum += std::pow(limit, sharpness);
  return std::pow(sum, 1 / sharpness);
}

double wgmma_step_time(const KernelConfig& kernel, double width, const Rates& rates) {
  const HopperGeometry geometry = hopper_geometry(kernel);
  const double k_bytes = kernel.tile_k * size_of(kernel.input);
  const double tensor = kernel.tile_m * width * k_bytes / 4096 * rates.cycle;
  const double chunks = kernel.fp8.promotes ? std::ceil(width / geometry.chunk_n) : 1;
  const double reads = real(kernel.tile_m) / kWgmmaRows * (chunks * kWgmmaRows + width) * k_bytes / rates.shared_read;
  if (!kernel.fp8.promotes) return std::max(tensor, reads);

  // A consumer multiplies and promotes in turn. Scales for each column cost it loads and multiplications.
  const double instructions = kernel.fp8.b_block != 1 ? 1 : kernel.fp8.a_block == 1 ? 2.25 : 1.75;
  const double promotions =
      geometry.row_blocks * k_bytes / kScaleBlock * (chunks * rates.promotion + width / 2 * instructions * rates.cycle);
  return std::max({tensor, reads, std::max(tensor, reads) * 4 / kernel.warps_m + promotions});
}

double repack_microseconds(const Product& product, const Gpu& gpu, const Rates& rates) {
  const int count = (product.a.source ? 1 : 0) + (product.b.source ? 1 : 0);
  const double dram_rate = gpu.dram_bytes_per_second * 1e-9 * rates.dram_efficiency;
  return (count * rates.launch + 2 * real(product.repack_bytes) / dram_rate) / 1000;
}

Estimate estimate(const Product& product, const KernelConfig& kernel, const Grid& grid, const Schedule& schedule,
                  const Deal& deal, const Gpu& gpu, const Rates& rates) {
  const Model model(product, kernel, grid, deal, gpu, rates);
  Estimate result;
  const PerOperand l2 = l2_read_bytes(product, grid);
  result.l2_bytes = l2.a + l2.b;
  result.dram_bytes = dram_read_bytes(product, kernel, grid, schedule, gpu);
  result.dram_bytes += model.skewed_bytes(result.dram_bytes, result.l2_bytes);
  result.waves = real(grid.patches) / grid.max_workers;
  const PerOperand merged = merged_shares(kernel, grid, schedule, rates);
  const double l2_load = model.l2_load(Side::a, l2.a, merged.a) + model.l2_load(Side::b, l2.b, merged.b);
  // Misses that several workers make on one line cost more than a single one.
  const double shared_misses = l2.a / real(grid.patches_n) * (1 - 1 / real(grid.patches_n)) +
                               l2.b / real(grid.patches_m) * (1 - 1 / real(grid.patches_m));
  result.microseconds = model.time(result.dram_bytes + rates.shared_miss * shared_misses, l2_load) / 1000;
  return result;
}

}  // namespace raddle::detail
