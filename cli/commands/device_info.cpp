// `profile --device-info`.
#include "cli/commands/commands.hpp"
#include "cli/commands/report.hpp"
#include "cli/commands/target.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

std::string clusters_text(const Gpu& gpu) {
  std::vector<std::string> counts;
  for (std::size_t size = 2; size < gpu.clusters.size(); ++size) {
    if (gpu.clusters[size] != 0) counts.push_back(fmt::format("{} of {}", gpu.clusters[size], size));
  }
  return counts.empty() ? "none" : detail::joined(counts, ", ") + " blocks at once";
}

void print_device(const DeviceFlags& flags) {
  const Target target = Target::for_running(flags, false, true);
  const Gpu* gpu = target.gpu();
  if (gpu == nullptr) return say("  It is no GPU: it has no SMs, shared memory or kernels.");
  const auto line = [](const char* name, const std::string& value) { say("  {:<15}{}", name, value); };
  line("name", gpu->name);
  line("architecture", fmt::format("sm_{}", gpu->arch));
  line("SMs", std::to_string(gpu->sms));
  line("shared memory",
       fmt::format("{} bytes a block, {} an SM", gpu->shared_bytes_per_block, gpu->shared_bytes_per_sm));
  line("L2", fmt::format("{} bytes", gpu->l2_bytes));
  line("DRAM", fmt::format("{:.0f} GB/s at its peak", gpu->dram_bytes_per_second / 1e9));
  line("clusters", clusters_text(*gpu));
}

}  // namespace

int describe_devices(const DeviceFlags& flags) {
  const int gpus = flags.device.empty() ? cuda_device_count() : 0;
  if (gpus == 0) print_device(flags);
  for (int index = 0; index < gpus; ++index) print_device({fmt::format("cuda:{}", index), flags.arch});
  return 0;
}

}  // namespace raddle::detail::cli
