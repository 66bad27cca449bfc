// The kernel takes the multistage kernel's parameters, which bind_multistage() fills in.
#pragma once

#include "kernels/gemm/launch.hpp"

namespace raddle::detail {

Resources direct_resources(const KernelConfig& config);

const Kernel& direct_kernel(const KernelConfig& config);

}  // namespace raddle::detail
