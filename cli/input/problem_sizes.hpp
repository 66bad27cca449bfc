// cutlass_profiler's two ways to write out a grouped GEMM's sizes. Both throw UsageError.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/input/workload.hpp"

namespace raddle::detail::cli {

/// --problem-sizes: "[MxNxK][MxNxK]".
std::vector<Shape> parse_problem_sizes(std::string_view text);

/// --problem-sizes-file: one MxNxK a line. Empty lines are skipped.
std::vector<Shape> read_problem_sizes(const std::string& path);

}  // namespace raddle::detail::cli
