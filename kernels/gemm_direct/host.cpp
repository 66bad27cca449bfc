#include "kernels/gemm_direct/host.hpp"

namespace raddle::detail {

Resources direct_resources(const KernelConfig& config) {
  constexpr int kRegistersPerLane = 512;  // of each of an SM's four register files
  constexpr int kMostWarps = 16;          // which sm_86 can hold as blocks of one warp
  const int warps = config.warps_m;
  const int sums = config.tile_m * config.tile_n;
  const int rows = (config.tile_m + config.tile_n) / 8;  // of a lane. Each has a pointer, and two elements of a slice.
  const int working = warps == 1 ? 40 : 72;
  const int registers = working + 2 * sums / kWarpSize + rows * (2 + config.stages * size_of(config.input) / 2);
  const int resident = min(4 * (kRegistersPerLane / registers), config.arch == 90 ? 2 * kMostWarps : kMostWarps);
  return {warps * kWarpSize, warps == 1 ? 0 : warps * sums * size_of(DType::f64), max(resident / warps, 1)};
}

const Kernel& direct_kernel(const KernelConfig& config) {
  return gemm_kernel(config, {.resources = direct_resources(config),
                              .header = "kernels/gemm_direct/kernel.cuh",
                              .body = "direct_gemm<kConfig>(params)",
                              .params = "MultistageParams"});
}

}  // namespace raddle::detail
