// From --kernels and the filters to the kernels that run.
#pragma once

#include <vector>

#include "cli/commands/target.hpp"
#include "cli/input/sweep.hpp"

namespace raddle::detail::cli {

/// The sweep of the flags, before any CUTLASS kernel has set its types.
Sweep plain_sweep(ProblemFlags problem, ChoiceFlags choice);

/// `plain` is that of the flags. A CUTLASS kernel's name carries types, so each such name gets a sweep of its own.
/// The result is not empty.
std::vector<Sweep> with_cutlass_kernels(const Sweep& plain, const ProblemFlags& flags, ChoiceFlags base,
                                        const Target& target);

/// The library's pick or, if the choice selects kernels, each of those at its best schedule that passes the filters.
/// Throws Error (no_kernel), with the reason, if there is none.
std::vector<Run> selected_runs(const Target& target, const Workload& workload, const Choice& choice);

}  // namespace raddle::detail::cli
