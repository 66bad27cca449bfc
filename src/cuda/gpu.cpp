// Reads what the planner needs to know of a GPU from the driver.
#include <fmt/core.h>

#include <array>

#include "raddle/error.hpp"
#include "src/cuda/backend.hpp"
#include "src/cuda/probe.hpp"
#include "src/cuda/registry.hpp"
#include "src/cuda/resources.hpp"

namespace raddle::detail::cuda {
namespace {

/// Clusters may not straddle the GPU's processing groups, whose sizes differ from card to card: only the driver knows.
void count_clusters(Gpu& gpu, int index) {
  const RelaxedCaptureScope relaxed;
  // Never unloaded, because that would wait for the GPU.
  static auto& probes = *new Registry<int, Kernel>;
  const Kernel& probe = probes.find_or_make(index, [&] { return Kernel(cluster_probe(gpu.arch), index); });
  for (int size = 1; size <= kMaxClusterSize; ++size) {
    gpu.clusters.at(static_cast<std::size_t>(size)) =
        probe.resident_clusters({.blocks = size * gpu.sms,
                                 .cluster = size,
                                 .threads = kWarpgroupSize,
                                 .shared_bytes = gpu.shared_bytes_per_block});
  }
}

Gpu read_gpu(int index) {
  const auto attribute = [index](CUdevice_attribute which) { return device_attribute(index, which); };
  std::array<char, 256> name{};
  RADDLE_CUDA(cuDeviceGetName, name.data(), static_cast<int>(name.size()) - 1, device_handle(index));

  Gpu gpu;
  gpu.name = name.data();
  gpu.arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
             attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (gpu.arch < 80) {
    throw Error(Error::Kind::unavailable,
                fmt::format("cuda:{} ({}) is sm_{}, but the kernels need sm_80 or later", index, gpu.name, gpu.arch));
  }
  gpu.sms = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  gpu.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  gpu.shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  gpu.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  const double transfers_per_second = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);  // kHz, on both edges
  gpu.dram_bytes_per_second = transfers_per_second * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  if (attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0) count_clusters(gpu, index);
  return gpu;
}

}  // namespace

const Gpu& gpu(int index) {
  driver();  // in a forked child this throws, before a lock that the parent held can be reached
  static auto& gpus = *new Registry<int, Gpu>;
  return gpus.find_or_make(index, [index] { return read_gpu(index); });
}

}  // namespace raddle::detail::cuda
