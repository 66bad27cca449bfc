#pragma once

#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// kernels.cu, with arithmetic.cuh in place of its #include. It has several entry points.
KernelSource check_kernels_source(int arch);

}  // namespace raddle::detail::cli
