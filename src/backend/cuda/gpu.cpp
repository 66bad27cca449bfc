// Reads what the planner needs to know of a GPU from the driver.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "raddle/error.hpp"
#include "src/backend/cuda/backend.hpp"
#include "src/backend/cuda/context.hpp"

namespace raddle::detail::cuda {
namespace {

/// Clusters may not straddle the GPU's processing groups, whose sizes differ from card to card: only the driver knows.
void count_clusters(Gpu& gpu, const Context& context) {
  const KernelSource source = cluster_probe(gpu.arch);
  // Never unloaded, because that would wait for the GPU.
  static auto& probes = *new Registry<const Context*, Kernel>;
  const Kernel& probe = probes.find_or_make(
      &context, [&] { return Kernel(source.name, compile(source), context.index(), context.handle()); });
  for (int size = 1; size <= kMaxClusterSize && size <= gpu.sms; ++size) {
    const int found = probe.resident_clusters({.blocks = size * gpu.sms,
                                               .cluster = size,
                                               .threads = kWarpgroupSize,
                                               .shared_bytes = gpu.shared_bytes_per_block});
    gpu.clusters.at(static_cast<std::size_t>(size)) = std::min(found, gpu.sms / size);
  }
}

/// A green context has only some of the GPU's.
int count_sms(const Context& context) {
#if CUDA_VERSION >= 12040
  CUdevResource resource{};
  if (!context.is_primary() && driver().cuCtxGetDevResource != nullptr &&
      driver().cuCtxGetDevResource(context.handle(), &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS) {
    return static_cast<int>(resource.sm.smCount);
  }
#endif
  return device_attribute(context.index(), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

}  // namespace

Gpu read_gpu(const Context& context) {
  const RelaxedCaptureScope relaxed;
  const int index = context.index();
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
  gpu.sms = count_sms(context);
  gpu.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  gpu.shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  gpu.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  const double transfers_per_second = 2e3 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);  // kHz, on both edges
  gpu.dram_bytes_per_second = transfers_per_second * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  if (attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0) count_clusters(gpu, context);
  return gpu;
}

const Gpu& gpu(int index, void* stream) { return Context::of(index, static_cast<CUstream>(stream)).gpu(); }

}  // namespace raddle::detail::cuda
