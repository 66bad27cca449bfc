// The kernel takes the multistage kernel's parameters, which bind_multistage() fills in.
#pragma once

#include "kernels/gemm/launch.hpp"

namespace raddle::detail {

Resources vector_resources(const KernelConfig& config);

/// Null if the kernel can read the GEMM's operands; otherwise the rule that it breaks.
const char* broken_vector_rule(const KernelConfig& config, const Gemm& gemm);

const Kernel& vector_kernel(const KernelConfig& config);

}  // namespace raddle::detail
