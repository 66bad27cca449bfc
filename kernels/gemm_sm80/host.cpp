#include "kernels/gemm_sm80/host.hpp"

#include <bit>

namespace raddle::detail {

Resources multistage_resources(const KernelConfig& config) {
  const int threads = config.warps_m * config.warps_n * kWarpSize;
  const int shared_bytes = config.stages * stage_bytes(config);
  if (!config.multiplies_in_f64()) return {threads, shared_bytes, threads <= 128 ? 2 : 1};
  // The more warps each of an SM's four register files holds, the more they hide each other's first loads and stores.
  const int sums = config.accumulators();
  const int warps = sums <= 16 ? 4 : sums <= 32 ? 3 : 2;
  return {threads, shared_bytes, max(4 * warps * kWarpSize / threads, 1)};
}

const char* broken_multistage_rule(const KernelConfig& config) {
  if (config.epilogue.exponentiates()) return "only WGMMA kernels store exponentials";
  const int threads = config.warps_m * config.warps_n * kWarpSize;
  if (config.cluster_size() != 1) return "cp.async has no multicast";
  if (is_fp8(config.input)) return "only the WGMMA kernels take fp8";
  if (config.epilogue.gated() || config.gathers) return "only the WGMMA kernels gather, and apply gates";
  if (config.dynamic_n()) return "only WGMMA N is dynamic";
  if (config.whole_tiles) return "only WGMMA kernels leave out the code to split K";
  if (threads > 256) return "the multistage kernel has at most 8 warps";
  if (config.tile_m % (16 * config.warps_m) != 0 || config.tile_n % (16 * config.warps_n) != 0) {
    return "each warp takes a multiple of 16 rows and columns";
  }
  const int sums = config.accumulators();
  if (sums > 128 || (sums > 16 && sums % 16 != 0)) return "a thread holds up to 16 sums, or a multiple up to 128";
  if ((config.widens() || config.is_full_precision()) && sums > 64) return "a thread holds up to 64 sums of 64 bits";
  if (config.splits_f32()) return "only the Hopper kernel splits f32";
  if (config.multiplies_in_f64()) {
    const auto is_power = [](int count) { return std::has_single_bit(static_cast<unsigned>(count)); };
    if (config.tile_k % 16 != 0 || !is_power(config.tile_m / config.warps_m) ||
        !is_power(config.tile_n / config.warps_n))
      return "in f64, a step is a multiple of 16 of K, and each warp takes 2^n rows and columns";
  }
  for (const Side side : {Side::a, Side::b}) {
    const TileShape shape = operand_shape(config, side);
    if (threads % (config.unaligned ? shape.length : shape.line_bytes() / 16) != 0)
      return "the threads must copy whole lines at a time";
  }
  return nullptr;
}

const Kernel& multistage_kernel(const KernelConfig& config) {
  return gemm_kernel(config, {.resources = multistage_resources(config),
                              .header = "kernels/gemm_sm80/kernel.cuh",
                              .body = "multistage_gemm<kConfig>(params)",
                              .params = "MultistageParams"});
}

void bind_multistage(LaunchBuilder<MultistageParams>& launch, const GemmLaunch& gemm, const GemmPlaces& places) {
  launch.bind(launch.params.a, places.of(gemm.a));
  launch.bind(launch.params.b, places.of(gemm.b));
  launch.params.k = static_cast<u32>(gemm.a.matrix.columns);
  bind_epilogue(launch, launch.params.gemm, gemm, places);
}

}  // namespace raddle::detail
