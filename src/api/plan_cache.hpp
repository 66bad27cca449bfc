// The plans of recent calls, shared by all threads.
#pragma once

#include <cstddef>
#include <memory>

#include "src/plan/steps.hpp"

namespace raddle::detail {

/// Past this many plans, the one that was used longest ago goes.
inline constexpr std::size_t kPlanCacheCapacity = 8192;

/// The steps for a problem under the options that steer the planner. A hit allocates nothing.
std::shared_ptr<const StepList> cached_steps(const Problem& problem, const Gpu& gpu, const Options& options);

}  // namespace raddle::detail
