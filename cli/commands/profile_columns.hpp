// The CSV that `profile` writes: cutlass_profiler's GEMM or grouped GEMM columns in its order, then ours.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "cli/commands/report.hpp"
#include "cli/commands/target.hpp"

namespace raddle::detail::cli {

struct ProfileRow {
  std::size_t problem = 0;  // counted from 1
  Workload workload;
  Device device;
  Run run;  // without steps if no kernel matched
  Outcome outcome;
  std::optional<double> microseconds{};
};

Record profile_columns(const ProfileRow& row, const ProblemFlags& flags);

/// data.csv and data both become data.gemm.csv, or data.grouped_gemm.csv. An empty path stays empty.
std::string profile_path(const std::string& output, const Workload& workload);

}  // namespace raddle::detail::cli
