// The columns of every CSV file that the commands write, and the cells that go in them.
#pragma once

#include "cli/commands/outcome.hpp"
#include "cli/commands/target.hpp"
#include "cli/output/file.hpp"

namespace raddle::detail::cli {

// For rows of this workload's operation.
Words profile_columns(const Workload& workload);
Words bench_columns(const Workload& workload);
Words log_columns(const Workload& workload);

/// Of a workload's run, whose time is NaN if it has none. The filters of `profile` read the two below, which are among
/// these, so they cannot disagree with a row.
Cells row_cells(const Workload& workload, const Run& run, Device device, const Outcome& outcome, double microseconds);
/// Those that are fixed when the kernel is compiled.
Cells config_cells(const KernelConfig& kernel);
/// Those of one launch of it.
Cells launch_cells(const GemmLaunch& step);

}  // namespace raddle::detail::cli
