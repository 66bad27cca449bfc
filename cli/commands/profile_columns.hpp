// The CSV that `profile` writes: cutlass_profiler's GEMM or grouped GEMM columns in its order, then ours.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "cli/commands/report.hpp"
#include "cli/commands/target.hpp"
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

Record profile_columns(const ProfileRow& row, const ProblemFlags& flags);

const char* operation_name(const Workload& workload);

}  // namespace raddle::detail::cli
