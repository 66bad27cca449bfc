#include "kernels/clear/host.hpp"

#include <fmt/format.h>

#include "kernels/clear/params.cuh"

namespace raddle::detail {

const Kernel& clear_kernel(const Gpu& gpu) {
  return kernel_of({.name = fmt::format("sm{}_clear", gpu.arch),
                    .arch = gpu.arch,
                    .resources = {.threads = kClearThreads},
                    .header = "kernels/clear/kernel.cuh",
                    .body = "clear(params)",
                    .params = "ClearParams"});
}

void add_clear(PlanBuilder& plan, Place words, std::int64_t count, std::string purpose) {
  LaunchBuilder<ClearParams> launch;
  launch.bind(launch.params.words, {words, packed_row(DType::i32, count)});
  launch.params.count = count;
  plan.add(launch, clear_kernel(plan.gpu()), ceil_div<std::int64_t>(count, kClearThreads), std::move(purpose));
}

}  // namespace raddle::detail
