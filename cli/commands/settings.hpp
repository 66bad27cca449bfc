// The flags that say how to measure, and those that are left with nothing to do.
#pragma once

#include "cli/input/flags.hpp"
#include "cli/measure/timing.hpp"

namespace raddle::detail::cli {

enum class Mode : unsigned char { profile, trace, dry_run, enumerate };

Mode parse_mode(const Flags& flags);

inline bool launches(Mode mode) { return mode == Mode::profile || mode == Mode::trace; }

struct ProfileSettings {
  ProfileSettings(const Flags& flags, Device device);

  /// Verifies and times the launch, as far as the flags ask. A wrong result is not timed.
  Verdict measure(const Sets& operands, const Launch& launch, std::optional<Timing>& timing) const;

  bool verify;
  bool time;
  bool announce;
  bool verbose;
  TimingRules rules;
};

/// --window-ms, in microseconds.
double parse_window(const Flags& flags, double fallback_microseconds);

/// Names on stderr the flags that others leave unused. They are not refused, since cutlass_profiler takes such command
/// lines, and a row of a sweep must run again from its columns.
void report_unused_flags(const Flags& flags);
/// Likewise for those that the device leaves unused, since it may be a fallback.
void report_unused_flags(const Flags& flags, Device device);

}  // namespace raddle::detail::cli
