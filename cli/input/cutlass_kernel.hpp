// The names of CUTLASS 3's sm90 GEMM kernels, and what they ask for here.
#pragma once

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {

/// Stands in a pattern for the stages that a name leaves automatic.
inline constexpr std::string_view kAnyStages = "_s*_";

bool is_cutlass_name(std::string_view pattern);

/// The flags with the kernel's types, orders, accumulation and split, and a pattern for our equivalent of it. Absent if
/// they ask for other types. Throws UsageError if it is no whole name, or has no equivalent.
std::optional<Flags> with_cutlass_kernel(Flags flags, std::string_view name);

}  // namespace raddle::detail::cli
