// The cost model: how long a kernel takes under a schedule, from the hardware's rates and latencies alone.
#pragma once

#include "src/plan/deal.hpp"
#include "src/plan/rates.hpp"

namespace raddle::detail {

Estimate estimate(const Product& product, const KernelConfig& kernel, const Grid& grid, const Schedule& schedule,
                  const Deal& deal, const Gpu& gpu, const Rates& rates = {});

}  // namespace raddle::detail
