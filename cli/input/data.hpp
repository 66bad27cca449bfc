// cutlass_profiler's --dist and --seed.
#pragma once

#include <string_view>

#include "cli/input/workload.hpp"

namespace raddle::detail::cli {

/// `dist` is KIND[,key:value...]. Throws UsageError.
Data parse_data(std::string_view dist, std::string_view seed);

}  // namespace raddle::detail::cli
