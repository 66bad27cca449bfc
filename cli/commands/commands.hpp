// The commands. Each returns the exit code, or throws UsageError or Error.
#pragma once

#include "cli/input/flags.hpp"

namespace raddle::detail::cli {

int profile_command(const Flags& flags);
int bench_command(const Flags& flags);
int tune_command(const Flags& flags);
int explain_command(const Flags& flags);
int kernels_command(const Flags& flags);
int warm_command(const Flags& flags);
int layout_command(const Flags& flags);

/// `profile --device-info`. Without --device, it is for every GPU.
int describe_devices(const Flags& flags);

/// Names on stderr the flags that others leave unused. They are not refused, since cutlass_profiler takes such command
/// lines, and a row of a sweep must run again from its columns.
void report_unused_flags(const Flags& flags);

}  // namespace raddle::detail::cli
