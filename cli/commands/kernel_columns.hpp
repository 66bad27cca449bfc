// What `profile` says of a kernel. Its rows and its filters both read these, so they cannot disagree.
#pragma once

#include "cli/input/csv.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// Those that are fixed when the kernel is compiled.
Record config_columns(const KernelConfig& kernel);

/// Those of one launch of it.
Record launch_columns(const GemmLaunch& step);

}  // namespace raddle::detail::cli
