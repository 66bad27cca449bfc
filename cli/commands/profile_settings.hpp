// How `profile` runs a problem of any operation.
#pragma once

#include "cli/commands/commands.hpp"
#include "cli/measure/timing.hpp"

namespace raddle::detail::cli {

enum class Mode : unsigned char { profile, trace, dry_run, enumerate };

Mode parse_mode(std::string_view text);

inline bool launches(Mode mode) { return mode == Mode::profile || mode == Mode::trace; }

/// A trace shows no kernels but the call's.
inline Filling filling_for(Mode mode) { return mode == Mode::trace ? Filling::from_host : Filling::in_place; }

struct ProfileSettings {
  ProfileSettings(const Flags& flags, Device device);

  using Check = std::function<std::optional<std::string>(const Work&, SetRange)>;

  /// Verifies and times the launch, as far as the flags ask. Returns what `check` finds wrong, and times no such
  /// result.
  std::optional<std::string> measure(const Sets& operands, const Launch& launch, const Check& check,
                                     std::optional<Timing>& timing) const;

  bool verify;
  bool time;
  bool announce;
  bool verbose;
  TimingRules rules;
};

}  // namespace raddle::detail::cli
