// The columns of every CSV file that the commands write, and the cells that go in them.
#pragma once

#include "cli/commands/outcome.hpp"
#include "cli/commands/target.hpp"
#include "cli/output/table.hpp"

namespace raddle::detail::cli {

using Figure = std::optional<double>;

// For rows of this workload's operation.
Columns profile_columns(const Workload& workload);
Columns bench_columns(const Workload& workload);
Columns log_columns(const Workload& workload);

Cells workload_cells(const Workload& workload);
Cells schedule_cells(const Schedule& schedule);
Cells result_cells(const Workload& workload, Device device, const Outcome& outcome, Figure microseconds);

/// With its schedule's and the two below. The filters of `profile` read those too, so they cannot disagree with a row.
Cells run_cells(const Run& run);
/// Those that are fixed when the kernel is compiled.
Cells config_cells(const KernelConfig& kernel);
/// Those of one launch of it.
Cells launch_cells(const GemmLaunch& step);

}  // namespace raddle::detail::cli
