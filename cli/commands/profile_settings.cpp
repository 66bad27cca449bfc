#include "cli/commands/profile_settings.hpp"

#include "cli/commands/unused_flags.hpp"
#include "cli/text/text.hpp"

namespace raddle::detail::cli {

Mode parse_mode(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (text.empty() || word == "profile") return Mode::profile;
  if (word == "trace") return Mode::trace;
  if (word == "dry_run" || word == "dry") return Mode::dry_run;
  if (word == "enumerate") return Mode::enumerate;
  throw UsageError("--mode is {}, but must be profile, trace, dry_run or enumerate", quoted_text(text));
}

ProfileSettings::ProfileSettings(const Flags& flags, Device device)
    : verify(parse_boolean("--verification-enabled", flags.verification_enabled, true)),
      time(parse_boolean("--profiling-enabled", flags.profiling_enabled, true)),
      announce(parse_boolean("--print-kernel-before-running", flags.print_kernel_before_running, false)),
      verbose(parse_boolean("--verbose", flags.verbose, true)) {
  report_unused_flags(flags, device);
  if (parse_mode(flags.mode) == Mode::trace) verify = time = false;
  const bool gpu = device.kind == Device::Kind::cuda;
  const int host_iterations = device == Device::sim() ? 1 : 3;
  const auto count = [](const char* flag, const std::string& text, int fallback) {
    return parse_integer(flag, text, 0, fallback);
  };
  const bool by_time = !flags.profiling_duration.empty() || !flags.min_iterations.empty();
  const int iterations = gpu ? 100 : host_iterations;
  rules = {.warmup = count("--warmup-iterations", flags.warmup_iterations, gpu ? 10 : 0),
           .iterations = count("--profiling-iterations", flags.profiling_iterations, by_time ? 0 : iterations),
           .microseconds = 1000 * static_cast<double>(count("--profiling-duration", flags.profiling_duration, 10)),
           .least_iterations = count("--min-iterations", flags.min_iterations, gpu ? 10 : 1)};
}

std::optional<std::string> ProfileSettings::measure(const Sets& operands, const Launch& launch, const Check& check,
                                                    std::optional<Timing>& timing) const {
  const Recording recording = time ? record_window(operands, launch, default_window(operands.machine()))
                                   : Recording{.replay = [&launch] { launch(0); }, .sets = {}};
  if (verify) {
    if (auto mismatch = check(recording.replay, recording.sets)) return mismatch;
  } else {
    recording.replay();  // on sim, the first call compiles
    operands.machine().wait();
  }
  if (time) timing = time_calls(operands.machine(), recording, rules);
  return std::nullopt;
}

}  // namespace raddle::detail::cli
