// From --kernels and the filters to the kernels that run.
#pragma once

#include "cli/commands/target.hpp"
#include "cli/input/requests.hpp"

namespace raddle::detail::cli {

/// Finds the stages that the names of CUTLASS kernels leave automatic, which depend on the GPU.
void settle_cutlass_kernels(std::vector<Request>& requests, const Target& target);

/// The library's pick or, if the choice selects kernels, each of those at its best schedule that passes the filters.
/// Throws Error (no_kernel), with the reason, if there is none.
std::vector<Run> selected_runs(const Target& target, const Workload& workload, const Choice& choice);

}  // namespace raddle::detail::cli
