// The CSV that `profile` writes: cutlass_profiler's GEMM or grouped GEMM columns in its order, then ours.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "cli/commands/report.hpp"
#include "cli/commands/target.hpp"
#include "cli/input/tags.hpp"
#include "cli/measure/timing.hpp"

namespace raddle::detail::cli {

struct ProfileRow {
  std::size_t problem = 0;  // counted from 1
  Workload workload;
  Device device;
  Choice choice{};
  Run run{};  // without steps if the row was skipped
  Outcome outcome{};
  std::optional<Timing> timing{};
  int registers = 0;  // 0 unless the kernel was compiled for a GPU
};

/// The names of its columns point into `tags`.
Record profile_columns(const ProfileRow& row, const ProblemFlags& flags, const Tags& tags);

const char* operation_name(const Workload& workload);

/// data.csv and data both become data.gemm.csv, or data.grouped_gemm.csv. An empty path stays empty.
std::string profile_path(const std::string& output, const Workload& workload);
/// Likewise for data.xml, which becomes data.gemm.junit.xml.
std::string junit_path(const std::string& output, const Workload& workload);

}  // namespace raddle::detail::cli
