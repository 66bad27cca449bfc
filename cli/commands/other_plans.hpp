// The plans of the operations that are not GEMMs, for `explain` and `warm`.
#pragma once

#include "cli/commands/commands.hpp"
#include "cli/commands/target.hpp"

namespace raddle::detail::cli {

/// Whether --operation is a GEMM, dense or grouped, or names no operation.
bool is_gemm(const ProblemFlags& flags);

/// Those of a transpose, a quantiser or a layer, for every combination of the flags' values.
Plans other_plans(const Flags& flags, const Target& target);

/// The kernels of those plans. For a layer without --m, all that it needs for any number of tokens.
KernelSet other_kernels(const Flags& flags, const Target& target);

}  // namespace raddle::detail::cli
