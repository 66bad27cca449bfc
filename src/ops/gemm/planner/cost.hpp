// The cost model: how long a kernel takes under a schedule, from the hardware's rates and latencies alone.
#pragma once

#include "src/ops/gemm/planner/rates.hpp"
#include "src/ops/gemm/planner/tile_schedule.hpp"

namespace raddle::detail {

/// What the cost model expects of a candidate, repacks and reduction included.
struct Estimate {
  double microseconds = 0;
  double dram_bytes = 0;  // read from DRAM into L2
  double l2_bytes = 0;    // read from L2 into shared memory; a multicast counts once
  double waves = 0;
};

Estimate estimate(const Gemm& gemm, const KernelConfig& kernel, const Grid& grid, const Schedule& schedule,
                  const LaunchSchedule& scheduled, const Gpu& gpu, const Rates& rates);

const Rates& rates_for(const Gemm& gemm, const KernelConfig& kernel);

/// Of limits that overlap: the largest counts, and the others more as they come near it.
double soft_maximum(std::initializer_list<double> limits, double sharpness);

double repack_microseconds(const Gemm& gemm, const Gpu& gpu);

/// Bytes of A and B that go from DRAM to L2, with none of them there at the start. `schedule` names a raster.
double dram_read_bytes(const KernelConfig& kernel, const Grid& grid, const Schedule& schedule, const Gpu& gpu);

struct PerOperand {
  double a = 0;
  double b = 0;
};

/// Bytes that go from L2 to shared memory. A multicast counts once.
PerOperand l2_read_bytes(const KernelConfig& kernel, const Grid& grid);

/// The share of them that L2 itself must serve, if the requests of neighbouring SMs for one line always merge.
/// Multicasts never do.
PerOperand merged_shares(const KernelConfig& kernel, const Grid& grid, const Schedule& schedule, const Rates& rates);

/// `forced`, with what it leaves open of the raster set to cost DRAM and L2 the least.
Schedule with_best_raster(const KernelConfig& kernel, const Grid& grid, Schedule forced, const Gpu& gpu);

}  // namespace raddle::detail
