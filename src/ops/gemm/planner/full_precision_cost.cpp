// The time of an f32 or f64 GEMM. Its k-blocks are long, so a few limits decide it: an SM's arithmetic, one warp's
// latencies, and DRAM.
#include <algorithm>
#include <cmath>

#include "kernels/gemm_vector/config.cuh"
#include "src/ops/gemm/planner/cost.hpp"
#include "src/ops/gemm/planner/full_precision.hpp"

namespace raddle::detail {
namespace {

/// Fitted on an H200. Times are in nanoseconds, and rates in bytes a nanosecond.
struct PreciseRates {
  // A k-block.
  double product = 0.00384;       // time of an SM's f64 tensor cores for one
  double operand = 0.0036;        // time of an SM for each f64 element that a warp loads from a stage
  double widen = 0.00846;         // likewise for f32
  double copy = 0.0043;           // time of an SM for a byte of cp.async
  double element = 0.0993;        // likewise for an element, where they go one by one
  double warp_product = 0.00822;  // time of a lone warp for a product
  double warp_load = 0.098;       // and for an element that it loads
  double k_block = 43.7;          // and for the barriers
  double split_product = 0.0013;  // time of an SM for the six of one product of split f32
  double splitting = 355;         // time for a consumer to split its rows and promote its sums
  double latency = 317;           // from a stage's release until it is full again
  double ingress = 286;           // rate from L2 into one SM
  double straddle = 0.572;        // share more for TMA, where an operand's lines do not start on 128 bytes
  double split_sector = 2.81;     // likewise, where they start in the middle of a sector

  // A tile.
  double tile = 396;         // time between two of the Hopper kernel
  double split_tile = 996;   // likewise, if it splits f32
  double store = 48.2;       // rate of its stores
  double unaligned = 0.122;  // time more for an element of an unaligned D
  double tile_issue = 108;   // time between two of the multistage kernel
  double direct = 0.13;      // time for it to store an element
  double first_load = 37.9;  // time for which it then waits

  // A launch.
  double launch = 2100;         // time
  double hopper_launch = 2470;  // likewise
  double first_stage = 473;     // rate at which the first stage fills
  double dram = 0.977;          // share of the bus's peak
  double dram_write = 0.419;    // factor on the bytes of D
  double sharpness = 2.63;      // exponent of the soft maximum over limits that overlap
  double repack = 1490;         // time of its launch
  double repack_bytes = 2.04;   // factor on the time that its bytes take on the bus

  // A split of K.
  double serial = 2900;         // time
  double gather = 69.4;         // time for each sharer
  double gather_rate = 44.9;    // at which its sums are read
  double parallel = 1390;       // time
  double parallel_slice = 103;  // time for each slice
  double parallel_rate = 2010;  // of all the partial sums
  double cluster = 223;         // time
  double cluster_rate = 24.7;   // of one tile's sums
  double stream = 0.035;        // share more for a k-block, when blocks are at different K
  double stream_all = 0.221;    // likewise, if they are from the start

  // The vector kernel.
  double vector_launch = 1960;     // time
  double vector_round = 583;       // time for one round of loads
  double vector_product = 0.0943;  // time of an SM for one
  double vector_dram = 0.771;      // share of the bus's peak

  // The direct kernel.
  double direct_launch = 1230;    // time
  double direct_round = 206;      // time for one round of loads
  double direct_load = 0.145;     // time of an SM for an element that a warp loads from a K-major operand
  double direct_across = 0.0873;  // likewise from any other
  double direct_tile = 7.09;      // time of an SM for each warp of a tile
  double direct_sum = 0.0944;     // and for each of that warp's sums
  double direct_finish = 19.2;    // time for a block to finish a tile
  double direct_exposed = 1.68;   // factor on those waits of a block, where they add to the SM's time
  double direct_dram = 0.544;     // share of the bus's peak
};

constexpr PreciseRates kPrecise;

class PreciseModel {
 public:
  PreciseModel(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid, const TileSchedule& tiles,
               const Gpu& gpu, double dram_bytes)
      : gemm_(gemm), kernel_(kernel), grid_(grid), tiles_(tiles) {
    const double clusters = std::min(tiles.clusters, grid.max_clusters);
    // Clusters draw a group's tiles as they become free, and each group leaves some partly empty.
    const double whole = kernel.grouped == Grouped::none ? std::ceil(tiles.whole_tiles / clusters)
                                                         : std::max(real(grid.cluster_tiles) / clusters + 0.5, 1.0);
    const double shares = std::ceil(tiles.shares / clusters);
    const double share_k_blocks = shares == 0 ? 0 : std::ceil(real(tiles.shared_tiles) * grid.k_blocks / tiles.shares);
    const bool streams = shares > 0 && tiles.shares % tiles.shared_tiles != 0;
    blocks_ = clusters * grid.cluster_ctas;
    blocks_per_sm_ = std::ceil(blocks_ / gpu.sms);
    tiles_per_sm_ = std::ceil(real(grid.cluster_tiles) / gpu.sms);
    k_blocks_ = (whole * grid.k_blocks + shares * share_k_blocks) *
                (!streams ? 1 : 1 + (whole > 0 ? kPrecise.stream : kPrecise.stream_all));
    pieces_ = whole + (shares == 0 ? 0 : shares * std::ceil(share_k_blocks / grid.k_blocks));
    output_bytes_ = real(grid.m) * real(grid.n) * real(grid.batch) * size_of(kernel.epilogue.d_type);
    bus_time_ = (dram_bytes + kPrecise.dram_write * output_bytes_) / (gpu.dram_bytes_per_second * 1e-9);
  }

  [[nodiscard]] double time() const {
    if (kernel_.family == Family::vector) return vector_time();
    if (kernel_.family == Family::direct) return direct_time();
    const bool multistage = kernel_.family == Family::multistage;
    const double ingress =
        (loaded(Side::a) * misalignment(Side::a) + loaded(Side::b) * misalignment(Side::b)) / kPrecise.ingress;
    const double exposed = kernel_.family == Family::pingpong ? storing() / 2 : storing();
    const double of_sm = blocks_per_sm_ * (k_blocks_ * overlapped({sm_time(), ingress}) + pieces_ * exposed);
    const double of_warp = k_blocks_ * overlapped({warp_time(), kPrecise.latency / (kernel_.stages - 1)}) +
                           (multistage ? pieces_ * (kPrecise.first_load + storing() * 4 / warps()) : 0);
    return (multistage ? kPrecise.launch : kPrecise.hopper_launch) +
           (loaded(Side::a) + loaded(Side::b)) / kPrecise.first_stage +
           overlapped({of_sm, of_warp, bus_time_ / kPrecise.dram}) + reduction();
  }

 private:
  static double overlapped(std::initializer_list<double> limits) { return soft_maximum(limits, kPrecise.sharpness); }

  [[nodiscard]] double warps() const { return kernel_.warps_m * kernel_.warps_n; }
  [[nodiscard]] double width() const {
    return kernel_.dynamic_n() ? kernel_.width_for(static_cast<int>(ceil_div(grid_.n, grid_.tiles_n))) : kernel_.tile_n;
  }
  /// Of a tile of an operand, without those past the edge.
  [[nodiscard]] double rows(Side side) const {
    return real(side == Side::a ? std::min<std::int64_t>(grid_.m, kernel_.tile_m)
                                : std::min<std::int64_t>(grid_.n, kernel_.tile_n));
  }

  /// These are of a k-block.
  [[nodiscard]] double products() const { return kernel_.tile_m * width() * kernel_.tile_k; }
  [[nodiscard]] double loaded(Side side) const {
    const double bytes = kernel_.tile_k * size_of(kernel_.input) * (side == Side::b && kernel_.splits_f32() ? 1.5 : 1);
    return rows(side) * bytes;
  }
  [[nodiscard]] double misalignment(Side side) const {
    if (!kernel_.uses_wgmma()) return 1;
    const std::int64_t ld = line_stride(gemm_, kernel_, side);
    return 1 + (ld % 128 != 0 ? kPrecise.straddle : 0) + (ld % 32 != 0 ? kPrecise.split_sector : 0);
  }
  [[nodiscard]] double warp_loads() const {
    return (kernel_.tile_m * kernel_.warps_n + kernel_.tile_n * kernel_.warps_m) * kernel_.tile_k;
  }
  [[nodiscard]] double copying() const {
    if (kernel_.uses_wgmma()) return 0;
    return stage_bytes(kernel_) * (kernel_.unaligned ? kPrecise.element / size_of(kernel_.input) : kPrecise.copy);
  }
  [[nodiscard]] double sm_time() const {
    if (kernel_.splits_f32()) return products() * kPrecise.split_product;
    return products() * kPrecise.product +
           warp_loads() * (kernel_.input == DType::f32 ? kPrecise.widen : kPrecise.operand) + copying();
  }
  [[nodiscard]] double warp_time() const {
    if (kernel_.splits_f32()) return sm_time() / kernel_.consumers() + kPrecise.splitting;
    return (products() * kPrecise.warp_product + warp_loads() * kPrecise.warp_load + 4 * copying()) / warps() +
           kPrecise.k_block;
  }

  /// Of a tile.
  [[nodiscard]] double storing() const {
    const double elements = kernel_.tile_m * width();
    if (!kernel_.uses_wgmma()) return kPrecise.tile_issue + elements * kPrecise.direct;
    return (kernel_.splits_f32() ? kPrecise.split_tile : kPrecise.tile) +
           output_bytes_ / real(grid_.cluster_tiles * grid_.cluster_ctas) / kPrecise.store +
           (kernel_.epilogue.d_aligned ? 0 : elements * kPrecise.unaligned);
  }

  [[nodiscard]] double reduction() const {
    if (tiles_.shares == 0) return 0;
    const double partial = partial_bytes(kernel_);
    const double slices = real(tiles_.shares) / tiles_.shared_tiles;
    if (tiles_.reduction == Reduction::cluster) return kPrecise.cluster + partial / kPrecise.cluster_rate;
    if (tiles_.reduction == Reduction::parallel) {
      return kPrecise.parallel + slices * kPrecise.parallel_slice + partial * blocks_ / kPrecise.parallel_rate;
    }
    return kPrecise.serial + std::max(std::ceil(slices), 2.0) * (kPrecise.gather + partial / kPrecise.gather_rate);
  }

  [[nodiscard]] double vector_time() const {
    const VectorShape shape(kernel_);
    const double columns = rows(Side::b);
    const double rounds = std::ceil(real(grid_.k) / (kernel_.stages * shape.along * shape.run_k));
    return kPrecise.vector_launch +
           overlapped(
               {columns * bus_time_ / kPrecise.vector_dram, columns * pieces_ * rounds * kPrecise.vector_round,
                columns * blocks_per_sm_ * k_blocks_ * kernel_.tile_k * kernel_.tile_m * kPrecise.vector_product});
  }

  [[nodiscard]] double direct_time() const {
    const auto each = [](Major major) { return major == Major::k ? kPrecise.direct_load : kPrecise.direct_across; };
    const double loads =
        real(grid_.k) * (rows(Side::a) * each(kernel_.a_major) + rows(Side::b) * each(kernel_.b_major));
    const double widening = kernel_.input == DType::f32 ? (kernel_.tile_m + kernel_.tile_n) * kernel_.tile_k : 0;
    const double multiplying = grid_.k_blocks * (products() * kPrecise.product + widening * kPrecise.widen);
    const double finishing = warps() * (kPrecise.direct_tile + kernel_.tile_m * kernel_.tile_n * kPrecise.direct_sum);
    const double of_sm = tiles_per_sm_ * (overlapped({loads, multiplying}) + finishing);
    const double of_block = k_blocks_ * kPrecise.direct_round + pieces_ * kPrecise.direct_finish;
    return kPrecise.direct_launch +
           overlapped({of_sm + kPrecise.direct_exposed * of_block, of_block, bus_time_ / kPrecise.direct_dram});
  }

  const Gemm& gemm_;
  const KernelConfig& kernel_;
  const Grid& grid_;
  const TileSchedule& tiles_;
  double blocks_;
  double blocks_per_sm_;
  double tiles_per_sm_;
  double k_blocks_;  // of the busiest block
  double pieces_;    // likewise
  double output_bytes_;
  double bus_time_;
};

}  // namespace

double full_precision_microseconds(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid,
                                   const LaunchSchedule& scheduled, const Gpu& gpu, double dram_bytes) {
  double time = PreciseModel(gemm, kernel, grid, scheduled.tiles, gpu, dram_bytes).time();
  for (const Repack& repack : gemm.repacks)
    time += kPrecise.repack + real(repack.bytes()) * kPrecise.repack_bytes / (gpu.dram_bytes_per_second * 1e-9);
  return time / 1000;
}

}  // namespace raddle::detail
