#include "cli/commands/kernel_columns.hpp"

#include <fmt/format.h>

#include <array>

#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

bool uses_tensor_cores(const KernelConfig& kernel) {
  if (kernel.family == Family::vector) return false;
  return !kernel.is_exact_f32() || kernel.splits_f32() || kernel.multiplies_in_f64();
}

/// M, N and K of one MMA instruction. Each takes 32 bytes of K, or 8 elements in f64.
std::array<int, 3> instruction_shape(const KernelConfig& kernel) {
  if (!uses_tensor_cores(kernel)) return {1, 1, 1};
  if (kernel.multiplies_in_f64()) return {16, 8, 8};
  const int k = 32 / size_of(kernel.b_input);
  if (kernel.uses_wgmma()) return {64, kernel.tile_n / kernel.warps_n, k};
  return {16, 8, k};
}

int consumer_warpgroups(const KernelConfig& kernel) { return kernel.uses_wgmma() ? kernel.consumers() : 0; }

/// From the work as it was dealt out: a forced split that cuts no tile leaves them whole.
const char* scheduler_name(const GemmLaunch& step) {
  const TileSchedule& tiles = step.schedule;
  if (step.kernel.grouped != Grouped::none) return "grouped";
  if (tiles.shares == 0) return "data_parallel";
  if (tiles.whole_tiles > 0) return "hybrid";
  return tiles.slices > 0 ? "split_k" : "stream_k";
}

std::string text(int number) { return std::to_string(number); }

}  // namespace

Record config_columns(const KernelConfig& kernel) {
  const std::array<int, 3> instruction = instruction_shape(kernel);
  return {{"op_class", uses_tensor_cores(kernel) ? "tensorop" : "simt"},
          {"accum", kernel.input == DType::i8 ? "s32" : std::string(name_of(kernel.total_type()))},
          {"cta_m", text(kernel.tile_m)},
          {"cta_n", text(kernel.tile_n)},
          {"cta_k", text(kernel.tile_k)},
          {"cluster_m", text(kernel.cluster_m)},
          {"cluster_n", text(kernel.cluster_n)},
          {"cluster_m_fallback", "0"},
          {"cluster_n_fallback", "0"},
          {"cluster_k_fallback", "0"},
          {"stages", text(kernel.stages)},
          {"warps_m", text(kernel.warps_m)},
          {"warps_n", text(kernel.warps_n)},
          {"warps_k", "1"},
          {"inst_m", text(instruction[0])},
          {"inst_n", text(instruction[1])},
          {"inst_k", text(instruction[2])},
          {"min_cc", text(kernel.arch)},
          {"max_cc", text(kernel.arch)},
          {"swap_ab", fmt::format("{}", kernel.swap_ab)},
          {"consumer_warpgroups", text(consumer_warpgroups(kernel))}};
}

Record launch_columns(const GemmLaunch& step) {
  const KernelConfig& kernel = step.kernel;
  const LaunchShape& launch = step.launch;
  const int producer_threads = kernel.uses_wgmma() ? launch.threads - consumer_warpgroups(kernel) * kWarpgroupSize : 0;
  return {{"cluster_k", text(launch.cluster / (kernel.cluster_size()))},
          {"use_pdl", fmt::format("{}", launch.dependent)},
          {"blocks", text(launch.blocks)},
          {"threads", text(launch.threads)},
          {"producer_warps", text(producer_threads / kWarpSize)},
          {"smem_bytes", text(launch.shared_bytes)},
          {"scheduler", scheduler_name(step)}};
}

}  // namespace raddle::detail::cli
