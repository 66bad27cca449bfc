// Which kernels ship in the package.
#pragma once

#include <string_view>
#include <vector>

#include "src/core/kernel.hpp"

namespace raddle::detail::tool {

struct ShippedKernel {
  std::string_view family;  // the first that needs it
  KernelSource source;
};

/// All that the common layers can need on sm_90, for any number of tokens.
std::vector<ShippedKernel> shipped_kernels();

}  // namespace raddle::detail::tool
