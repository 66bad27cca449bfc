
#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>

#include "kernels/gemm_reduce/params.cuh"
#include "kernels/gemm_sm90/config.cuh"
#include "src/ops/gemm/planner/catalogue.hpp"
#include "src/ops/gemm/planner/cost.hpp"
#include "src/ops/gemm/planner/full_precision.hpp"
#include "src/ops/gemm/planner/plain_rates.hpp"

namespace raddle::detail {

double soft_maximum(std::initializer_list<double> limits, double sharpness) {
  const double largest = std::max(limits);
  float sum = 0;
  for (const double limit : limits) {
    if (limit > 0)
      sum += limit == largest ? 1 : std::pow(static_cast<float>(limit / largest), static_cast<float>(sharpness));
  }
  return largest * std::pow(sum, static_cast<float>(1 / sharpness));
}

namespace {

/// All times are in nanoseconds.
class Model {
 public:
  Model(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid, const LaunchSchedule& scheduled, const Gpu& gpu,
        const Rates& rates)
      : gemm_(gemm),
        kernel_(kernel),
        grid_(grid),
        scheduled_(scheduled),
        tiles_(scheduled.tiles),
        gpu_(gpu),
        rates_(rates),
        hints_(hints_for(gemm, kernel, grid, scheduled, gpu)),
        parts_(kernel.uses_wgmma() ? hopper_config(kernel) : HopperConfig{}),
        store_stages_(kernel.uses_wgmma() ? parts_.store.store_stages() : 0),
        accumulators_(kernel.uses_wgmma() ? kernel.accumulators() : 0),
        output_bytes_(real(grid.m) * real(grid.n) * real(grid.batch) * size_of(kernel.epilogue.d_type)),
        tile_bytes_(output_bytes_ / real(grid.cluster_tiles * grid.cluster_ctas)) {}

  /// K-blocks can be skewed, so that blocks do not meet in L2.
  [[nodiscard]] double skewed_bytes(double dram_bytes, double l2_bytes) const {
    if (tiles_.shares <= tiles_.shared_tiles || tiles_.shares % tiles_.shared_tiles == 0) return 0;
    const double share = tiles_.shared_tiles / real(grid_.cluster_tiles);
    const double overflow = std::clamp(dram_bytes * share / real(gpu_.l2_bytes) - 0.25, 0.0, 1.0);
    return std::max(l2_bytes - dram_bytes, 0.0) * share * overflow * rates_.stream_skew;
  }

  /// The bytes in whole, aligned lines that would keep L2 as busy as these of an operand do.
  [[nodiscard]] double l2_load(Side side, double bytes, double merged) const {
    if (stays(side)) return 0;
    return bytes * (merged + rates_.unmerged * (1 - merged)) *
           (1 + rates_.l2_straddle * straddling(side) + rates_.l2_sector * splits_sectors(side));
  }

  [[nodiscard]] double time(double dram_bytes, double l2_bytes) const {
    const Occupancy place = occupancy();
    // Clusters draw a group's tiles as they become free, so there are no waves: they end within half a tile.
    const double whole = grouped() ? std::max(real(grid_.cluster_tiles) * raggedness() / place.clusters + 0.5, 1.0)
                                   : ceil_div(tiles_.whole_tiles, place.clusters);
    const double shares = ceil_div(tiles_.shares, place.clusters);
    const double share_k_blocks = shares == 0 ? 0 : ceil_div(tiles_.shared_tiles * grid_.k_blocks, tiles_.shares);
    const double k_blocks = std::max(whole * grid_.k_blocks + shares * share_k_blocks, 1.0);
    const double pieces = whole + (shares == 0 ? 0 : shares * std::ceil(share_k_blocks / grid_.k_blocks));

    const double each = k_block_time(place.blocks_per_sm, dram_bytes / dram_rate() / k_blocks);
    const double skew = !streams() ? 0 : whole > 0 ? rates_.hybrid_skew : rates_.stream_k_skew;
    const double work =
        (k_blocks + shares * share_k_blocks * skew) * each +
        (pieces - 1) * exposed_between_tiles(k_blocks / pieces * each, grouped() ? place.blocks_per_sm : 1);
    const double last_wave = std::min(1.0, place.clusters / real(grid_.cluster_tiles)) * output_bytes_;
    const double dram = (dram_load(dram_bytes) + drift(k_blocks, dram_bytes, l2_bytes) +
                         rates_.partial_spill * real(scheduled_.partial_bytes)) /
                        dram_rate();
    const double l2 = l2_bytes / rates_.l2_read + (output_bytes_ - last_wave) / rates_.l2_write;
    const double power = rates_.l2_energy * l2 + rates_.dram_energy * dram;
    const double drawn = grouped() ? drawing_time(work, dram) : 0;
    const double end = shares * reduction() + last_store(last_wave);
    const double running = start() +
                           overlapped({work + power + drawn + end, l2 + end, dram + rates_.exposed_end * end}) +
                           (grouped() ? rates_.table + rates_.last_tiles * dram / std::max(whole - 0.5, 1.0) : 0) +
                           rates_.work_energy * work + rates_.tensor_energy * k_blocks * tensor_time() +
                           fill_time(Side::a) + fill_time(Side::b);
    const double sustained =
        rates_.sustained_shared * k_blocks * shared_time(1) + rates_.sustained_l2 * l2 + rates_.sustained_dram * dram;
    const double tensor = k_blocks * tensor_time();
    return sustained * tensor / (tensor + rates_.sustained_time) +
           soft_maximum({running, rates_.turnover * std::sqrt(crowding())}, rates_.turnover_sharpness) +
           1000 * repack_microseconds(gemm_, gpu_);
  }

 private:
  struct Occupancy {
    int clusters;  // at once
    double blocks_per_sm;
  };

  [[nodiscard]] double overlapped(std::initializer_list<double> limits) const {
    return soft_maximum(limits, rates_.sharpness);
  }

  [[nodiscard]] bool grouped() const { return kernel_.grouped != Grouped::none; }

  /// The tiles of uneven groups of rows, over those of even ones. On average each leaves half of a tile empty.
  [[nodiscard]] double raggedness() const {
    if (kernel_.grouped != Grouped::m_grouped) return 1;
    const Side side = kernel_.swap_ab ? Side::b : Side::a;
    return std::max(1.0, real(extent(side)) / table_tile(kernel_, Side::b) + 0.5) / tiles_along(side);
  }

  /// What more it costs that clusters draw their tiles, and so are each at another place in K.
  [[nodiscard]] double drawing_time(double work, double dram) const {
    const auto padded = [](std::int64_t extent, int tile) {
      return real(round_up<std::int64_t>(extent, tile)) / real(extent);
    };
    const double padding =
        (kernel_.tokens_along_m() ? 1
                                  : padded(std::max<std::int64_t>(grid_.m, 1), kernel_.tile_m * kernel_.cluster_m)) *
        (kernel_.dynamic_n() ? 1 : padded(std::max<std::int64_t>(grid_.n, 1), kernel_.tile_n * kernel_.cluster_n));
    return rates_.drawn_dram * dram + work * (rates_.drawn_padding * std::min(padding - 1, rates_.most_padding) +
                                              (kernel_.family == Family::pingpong ? rates_.drawn_pingpong : 0));
  }

  /// Whether shares cross the borders of tiles.
  [[nodiscard]] bool streams() const { return tiles_.shares > 0 && tiles_.shares % tiles_.shared_tiles != 0; }

  [[nodiscard]] double dram_rate() const { return gpu_.dram_bytes_per_second * 1e-9 * rates_.dram_efficiency; }

  [[nodiscard]] Occupancy occupancy() const {
    if (tiles_.reduction != Reduction::cluster) {
      return {tiles_.clusters, std::ceil(real(std::int64_t{tiles_.clusters} * grid_.cluster_ctas) / gpu_.sms)};
    }
    const int alone = gpu_.clusters.at(static_cast<std::size_t>(scheduled_.cluster_size)) * scheduled_.cluster_size /
                      grid_.cluster_ctas;
    const int clusters = std::min(tiles_.clusters, alone * resident_blocks(kernel_, gpu_));
    return {clusters, real(ceil_div(clusters, alone))};
  }

  [[nodiscard]] std::int64_t ld(Side side) const { return line_stride(gemm_, kernel_, side); }

  [[nodiscard]] bool stays(Side side) const { return (side == Side::a ? hints_.a : hints_.b).stays; }

  /// The share of an operand's lines, in a box, that cross from one 128-byte line of memory into the next.
  [[nodiscard]] double straddling(Side side) const {
    return std::max(0.0, real(operand_shape(kernel_, side).width() - std::gcd<std::int64_t>(ld(side), 128)) / 128);
  }

  /// Whether lines start in the middle of a 32-byte sector.
  [[nodiscard]] double splits_sectors(Side side) const { return ld(side) % 32 != 0 ? 1 : 0; }

  /// L2 serves the requests for one line in turn, and all the clusters that share a tile of an operand make them at
  /// once.
  [[nodiscard]] double hot_line_time(Side side) const {
    if (stays(side)) return 0;
    const double readers =
        real(std::min<std::int64_t>(side == Side::a ? grid_.tiles_n : grid_.tiles_m, tiles_.clusters));
    return readers * (splits_sectors(side) != 0 ? rates_.hot_split_line : rates_.hot_line);
  }

  /// Half-SM blocks of neighbouring launches compete for places, so beyond half of the SMs some share one. The first
  /// few that do already hold up the launch.
  [[nodiscard]] double crowding() const {
    if (parts_.blocks_per_sm != 2) return 0;
    return std::sqrt(std::clamp(2.0 * tiles_.clusters * grid_.cluster_ctas / gpu_.sms - 1, 0.0, 1.0));
  }

  [[nodiscard]] std::int64_t extent(Side side) const { return side == Side::a ? grid_.m : grid_.n; }
  [[nodiscard]] double tiles_along(Side side) const { return real(side == Side::a ? grid_.tiles_m : grid_.tiles_n); }

  /// The lines of one k-block of an operand that the busiest block asks for.
  [[nodiscard]] double requests(Side side) const {
    if (stays(side)) return 0;
    if (kernel_.decodes() && side == Side::a) return offset_in_stage(kernel_, Side::b) / 128.0;
    const TileShape shape = operand_shape(kernel_, side);
    const double lines = real(shape.lines) / multicast_count(kernel_, side);
    if (!shape.rows_are_lines)
      return lines * std::min<double>(shape.slabs(), real(ceil_div<std::int64_t>(extent(side), shape.slab_length())));
    return std::min(lines * (side == Side::a ? 1 : width() / kernel_.tile_n), real(extent(side))) * shape.slabs();
  }

  [[nodiscard]] double copy_time(Side side) const {
    return requests(side) * rates_.request *
           (1 + rates_.straddle * straddling(side) + rates_.split_sector * splits_sectors(side) +
            rates_.short_k * past_k(side));
  }

  /// The share of a K-major operand's lines that end before their slab does.
  [[nodiscard]] double past_k(Side side) const {
    const TileShape shape = operand_shape(kernel_, side);
    return shape.rows_are_lines && grid_.k % kernel_.tile_k != 0 ? 1.0 / grid_.k_blocks : 0;
  }

  /// The producer's own time for a k-block.
  [[nodiscard]] double issue_time() const {
    const auto boxes = [this](Side side) { return stays(side) ? 0 : operand_shape(kernel_, side).slabs(); };
    return rates_.issue + rates_.issue_box * (boxes(Side::a) + boxes(Side::b));
  }

  /// DRAM is slower where a box takes little from each of its pages.
  [[nodiscard]] double dram_load(double bytes) const {
    const Side side = grid_.m > grid_.n ? Side::a : Side::b;
    const TileShape shape = operand_shape(kernel_, side);
    const double run = shape.line_bytes() >= ld(side) ? shape.bytes() : shape.line_bytes();
    // Two consumers' stores more often leave L2 with a part of a sector.
    const Matrix& d = gemm_.d.matrix;
    const bool splits = std::max(d.row_stride, d.column_stride) * size_of(d.dtype) % 32 != 0;
    return bytes * (1 + (shape.rows_are_lines ? rates_.short_run : rates_.short_mn_run) * 128 / run) +
           output_bytes_ * (rates_.dram_write + (splits && kernel_.consumers() > 1 ? rates_.split_write : 0));
  }

  /// What a long launch that is not paced reads from DRAM again, once its blocks have drifted apart.
  [[nodiscard]] double drift(double k_blocks, double dram_bytes, double l2_bytes) const {
    if (hints_.paced_periods > 0) return 0;
    return rates_.drift * std::max(l2_bytes - dram_bytes, 0.0) * k_blocks / (k_blocks + rates_.drift_k_blocks);
  }

  /// What it costs the whole launch that the TMA units fill up the lines that end inside a slab with zeros.
  [[nodiscard]] double fill_time(Side side) const {
    if (!kernel_.uses_wgmma()) return 0;
    const TileShape shape = operand_shape(kernel_, side);
    if (shape.rows_are_lines || extent(side) % shape.slab_length() == 0) return 0;
    return real(grid_.cluster_tiles) / tiles_along(side) * grid_.k_blocks * shape.lines * rates_.line_end_fill;
  }

  /// The mean of the busiest block's tiles, which may have one wide tile more than its due.
  [[nodiscard]] double width() const {
    if (!kernel_.dynamic_n()) return kernel_.tile_n;
    if (grouped()) return real(grid_.n) / real(grid_.tiles_n) / raggedness() + kernel_.width_step() / 2.0;
    const ColumnCut& cut = tiles_.columns;
    const double waves = std::ceil(real(grid_.cluster_tiles) / grid_.max_clusters);
    const double wide = std::ceil(waves * cut.wide / real(grid_.tiles_n * kernel_.cluster_n)) / waves;
    return std::max<double>(kernel_.least_n, cut.width + wide * cut.increment);
  }

  /// Of a k-block. Hopper's tensor cores take 4096 products of a byte a cycle.
  [[nodiscard]] double tensor_time() const {
    return kernel_.tile_m * width() * kernel_.tile_k * size_of(kernel_.input) / 4096 * rates_.cycle;
  }

  /// Of a k-block's passage through shared memory: TMA writes it, and each block of rows reads all of B.
  [[nodiscard]] double shared_time(double chunks) const {
    const double lines = real(kernel_.tile_m) / kWgmmaRows * (chunks * kWgmmaRows + width()) +
                         rates_.shared_write * (kernel_.tile_m + width());
    return lines * kernel_.tile_k * size_of(kernel_.input) / rates_.shared_read;
  }

  /// As wgmma_time(), for packed weights.
  [[nodiscard]] double decoding_time(double tensor) const {
    const WeightFormat format = kernel_.packing.format;
    const double factor = format == WeightFormat::int4  ? 1
                          : format == WeightFormat::nf4 ? rates_.decode_nf4
                          : kernel_.packing.bits() == 8 ? rates_.decode_bytes
                                                        : rates_.decode_e2m1;
    const double weights = kernel_.tile_m * kernel_.tile_k;
    // The fewer warps a scheduler has, the more of their latency shows.
    const double decoding = weights * rates_.decode * factor * (1 + rates_.decode_latency / kernel_.consumers());
    if (kernel_.multiplies_by_warp()) return decoding + weights * width() * rates_.decode_mma;
    const double own =
        (decoding + weights * rates_.decode_wgmma) * (1 + (kernel_.dynamic_n() ? rates_.decode_dynamic_n : 0));
    return soft_maximum({tensor * rates_.decode_tensor, own}, rates_.decode_sharpness) +
           rates_.decode_energy * decoding;
  }

  /// For which a k-block keeps a block's consumers busy.
  [[nodiscard]] double wgmma_time(double tensor, double k_bytes) const {
    if (kernel_.decodes()) return decoding_time(tensor);
    const double chunks =
        kernel_.promotes ? std::ceil(width() / parts_.mainloop.promoted_chunk(round_up(static_cast<int>(width()), 8)))
                         : 1;
    const double reads = shared_time(chunks);
    if (!kernel_.promotes) return std::max(tensor, reads);

    // A consumer multiplies and promotes in turn. The additions also take registers' bandwidth from the tensor cores.
    const double blocks = k_bytes / kScaleBlock;
    const double sums = kernel_.row_blocks() * blocks * width() / 2;  // of a thread
    const double weight = !kernel_.has_block_scales() ? 1
                          : kernel_.b_block == 1      ? rates_.column_scaling
                                                      : rates_.block_scaling;
    const double consumers = kernel_.warps_m / 4.0;
    const double promoting =
        kernel_.row_blocks() * blocks * chunks * rates_.promotion + sums * weight * rates_.promoted_sum;
    const double own = std::max(tensor, reads) / consumers +
                       promoting * (parts_.mainloop.promotes_ahead() ? rates_.promotion_ahead : 1);
    const double shared = std::max(tensor, reads) + consumers * sums * weight * rates_.promotion_contention +
                          scale_stage_bytes(kernel_) * rates_.scale_copy;
    return soft_maximum({own, shared}, rates_.promotion_sharpness);
  }

  [[nodiscard]] double k_block_time(double blocks_per_sm, double dram) const {
    const double k_bytes = kernel_.tile_k * size_of(kernel_.input);
    const double tensor = tensor_time();
    const double dram_load = dram / overlapped({dram, tensor});
    const double latency =
        (rates_.load_latency + dram_load * rates_.queueing + (grid_.cluster_ctas > 1 ? rates_.multicast_latency : 0)) /
        (kernel_.stages - 0.5);
    if (!kernel_.uses_wgmma()) {
      const double ingress = (kernel_.tile_m + width()) * k_bytes / rates_.ingress * blocks_per_sm;

      const double slowdown = gpu_.arch == 90 ? 1.7 : 2.2;
      const double reads = (kernel_.tile_m * kernel_.warps_n + kernel_.tile_n * kernel_.warps_m) * k_bytes;
      return overlapped(
          {tensor * slowdown * blocks_per_sm, 2 * reads / rates_.shared_read * blocks_per_sm, ingress, latency});
    }
    const double crowded = tiles_.reduction == Reduction::parallel ? rates_.crowded_parallel : rates_.crowded_copies;
    const double copies = (copy_time(Side::a) + copy_time(Side::b)) * (blocks_per_sm + crowded * crowding());
    const double math =
        wgmma_time(tensor, k_bytes) * blocks_per_sm +
        (kernel_.family == Family::pingpong && grid_.cluster_tiles <= grid_.max_clusters ? rates_.lone_consumer : 0);
    return soft_maximum({math, copies, issue_time(), latency, hot_line_time(Side::a), hot_line_time(Side::b)},
                        rates_.k_block_sharpness) +
           rates_.k_block_overhead +
           (kernel_.dynamic_n() && !parts_.mainloop.loops_by_width ? rates_.dynamic_n_k_block : 0);
  }

  /// From sums to the staging buffer, for the whole tile however little of it is inside D.
  [[nodiscard]] double finishing() const {
    const EpilogueConfig& epilogue = kernel_.epilogue;
    const int matrices = (epilogue.has_c ? 1 : 0) + epilogue.count_extras(ExtraConfig::Kind::matrix);
    const bool loads = matrices > (staged_residual(kernel_) != kNoResidual ? 1 : 0);
    const double batches = kernel_.uses_wgmma() ? accumulators_ / 4.0 / parts_.store.batch() : 0;
    return partial_bytes(kernel_) / rates_.finish + (loads ? batches * rates_.residual_load : 0);
  }

  /// The arithmetic beyond that, which takes a consumer as long whether or not it has company.
  [[nodiscard]] double computing() const {
    const EpilogueConfig& epilogue = kernel_.epilogue;
    const double gate = epilogue.gate.role == GateConfig::Role::gradient ? rates_.gate_derivative : rates_.gate;
    return accumulators_ *
           ((epilogue.is_costly() ? rates_.activation : 0) + (epilogue.exponentiates() ? rates_.exponential : 0) +
            (epilogue.gated() && !grouped() ? gate : 0) + (epilogue.scaling == Scaling::row ? rates_.row_scaling : 0));
  }

  [[nodiscard]] double store_rate() const {
    if (!kernel_.uses_wgmma()) return rates_.direct_store;
    return kernel_.epilogue.d_aligned ? rates_.store : rates_.thread_store;
  }

  /// What the tensor cores wait between one tile and the next, while `sharers` blocks of an SM store.
  [[nodiscard]] double exposed_between_tiles(double mainloop, double sharers) const {
    if (!kernel_.uses_wgmma()) return rates_.load_latency + tile_bytes_ * sharers / rates_.direct_store;
    const double rate = store_rate();
    const bool restarts_slowly = kernel_.has_block_scales() && !grouped() && !kernel_.epilogue.gated();
    const double finish = rates_.tile_overhead + finishing() + computing() +
                          (restarts_slowly ? std::max(accumulators_ - 64, 0) * rates_.block_scaled_sum : 0);
    if (kernel_.family == Family::pingpong) {
      return overlapped({mainloop, (mainloop + finish + tile_bytes_ / rate + store_stages_ * rates_.store_stage) / 2,
                         tile_bytes_ / rate}) -
             mainloop;
    }
    const int waits = std::max(0, store_stages_ - parts_.store.deferred_stages - (kernel_.epilogue.d_aligned ? 1 : 0));
    const double exposed = finish + (kernel_.dynamic_n() ? rates_.dynamic_n_tile : 0) +
                           waits * (rates_.store_stage + tile_bytes_ / rate / store_stages_);
    return overlapped({mainloop + exposed, tile_bytes_ / rate + store_stages_ * rates_.store_stage}) - mainloop;
  }

  [[nodiscard]] double start() const {
    // Blocks start late only if they must wait for the SMs of the launch before.
    const bool late = 2 * tiles_.clusters * grid_.cluster_ctas > gpu_.sms * std::max(parts_.blocks_per_sm, 1);
    return rates_.launch + (kernel_.whole_tiles ? 0 : rates_.split_code) +
           (kernel_.dynamic_n() ? rates_.dynamic_n_launch : 0) + kernel_.consumers() * rates_.consumer_launch +
           (late ? rates_.late_launch : 0) + (scheduled_.cluster_size > 1 ? rates_.cluster_launch : 0) +
           (hints_.a.prefetch_k_blocks + hints_.b.prefetch_k_blocks > 0 ? 0 : rates_.first_load) +
           stage_bytes(kernel_) / rates_.first_stage + rates_.first_copies * (copy_time(Side::a) + copy_time(Side::b)) +
           rates_.first_hot_lines * (hot_line_time(Side::a) + hot_line_time(Side::b));
  }

  [[nodiscard]] double last_store(double wave_bytes) const {
    if (tiles_.reduction != Reduction::serial) return 0;
    const double rate = store_rate();
    return finishing() * (kernel_.warps_m == 4 ? 2 : 1) + computing() + store_stages_ * rates_.store_stage +
           overlapped({tile_bytes_ / rate, wave_bytes / rates_.l2_write});
  }

  [[nodiscard]] double reduction() const {
    if (tiles_.shares == 0) return 0;
    const double partial = partial_bytes(kernel_);
    const double slices = real(tiles_.shares) / tiles_.shared_tiles;
    const double blocks = std::min(tiles_.shares, tiles_.clusters) * grid_.cluster_ctas;
    if (tiles_.reduction == Reduction::cluster) {
      return (parts_.blocks_per_sm == 2 ? rates_.cluster_latency : rates_.lone_cluster_latency) +
             (partial / rates_.cluster_exchange + tile_bytes_ / slices / rates_.direct_store) *
                 (kernel_.decodes() ? rates_.decode_exchange : 1);
    }
    if (tiles_.reduction == Reduction::parallel) {
      return overlapped({partial / rates_.partial_write, partial * blocks / rates_.l2_write}) + rates_.reduce_launch +
             slices * rates_.reduce_latency + std::ceil(slices / kReduceInFlight) * rates_.reduce_round +
             partial * blocks / rates_.l2_read + output_bytes_ / gpu_.sms / rates_.direct_store;
    }
    const bool even = !streams();
    const double others = even ? slices - 1 : slices <= 1 ? 1 : std::ceil(slices);
    const double writes = !even && slices > 1 ? 2 : 1;
    const double batches = kernel_.uses_wgmma() ? accumulators_ / 4.0 / parts_.store.batch() : partial / 8192;
    // Under Stream-K every block gathers, and all of them at the end.
    return rates_.serial_latency + (even ? 0 : partial * blocks / rates_.stream_gather) +
           writes * overlapped(
                        {partial / rates_.partial_write, partial * blocks * others / (others + 1) / rates_.l2_write}) +
           others * (partial / rates_.partial_read + batches * rates_.gather_latency);
  }

  const Gemm& gemm_;
  const KernelConfig& kernel_;
  const Grid& grid_;
  const LaunchSchedule& scheduled_;
  const TileSchedule& tiles_;
  const Gpu& gpu_;
  const Rates& rates_;
  Hints hints_;
  HopperConfig parts_;
  int store_stages_;
  int accumulators_;
  double output_bytes_;
  double tile_bytes_;  // of D, on average
};

}  // namespace

const Rates& rates_for(const Gemm& gemm, const KernelConfig& kernel) {
  static constexpr Rates kOthers;
  const bool is_plain = kernel.uses_wgmma() && kernel.grouped == Grouped::none && !kernel.promotes &&
                        !kernel.decodes() && !kernel.epilogue.gated() && !kernel.epilogue.exponentiates() &&
                        !takes_unaligned_shapes(gemm);
  return is_plain ? kPlainRates : kOthers;
}

double repack_microseconds(const Gemm& gemm, const Gpu& gpu) {
  constexpr Rates kRates;
  const double dram_rate = gpu.dram_bytes_per_second * 1e-9 * kRates.dram_efficiency;
  double time = 0;
  for (const Repack& repack : gemm.repacks) time += kRates.launch + 2 * real(repack.bytes()) / dram_rate;
  return time / 1000;
}

Estimate estimate(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid, const Schedule& schedule,
                  const LaunchSchedule& scheduled, const Gpu& gpu, const Rates& rates) {
  const Model model(gemm, kernel, grid, scheduled, gpu, rates);
  Estimate result;
  const PerOperand l2 = l2_read_bytes(kernel, grid);
  result.l2_bytes = l2.a + l2.b;
  result.dram_bytes = dram_read_bytes(kernel, grid, schedule, gpu);
  result.dram_bytes += model.skewed_bytes(result.dram_bytes, result.l2_bytes);
  result.waves = real(grid.cluster_tiles) / grid.max_clusters;
  if (kernel.is_full_precision()) {
    result.microseconds = full_precision_microseconds(gemm, kernel, grid, scheduled, gpu, result.dram_bytes);
    return result;
  }
  const PerOperand merged = merged_shares(kernel, grid, schedule, rates);
  const double l2_load = model.l2_load(Side::a, l2.a, merged.a) + model.l2_load(Side::b, l2.b, merged.b);
  // Misses that several clusters make on one line cost more than a single one.
  const double shared_misses = l2.a / real(grid.tiles_n) * (1 - 1 / real(grid.tiles_n)) +
                               l2.b / real(grid.tiles_m) * (1 - 1 / real(grid.tiles_m));
  result.microseconds = model.time(result.dram_bytes + rates.shared_miss * shared_misses, l2_load) / 1000;
  return result;
}

}  // namespace raddle::detail
