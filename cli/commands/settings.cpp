#include "cli/commands/settings.hpp"

#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {
namespace {

void report_given(const Flags& flags, std::initializer_list<FlagName> names, std::string_view when) {
  for (const FlagName name : names) {
    if (flags.has(name)) complain(fmt::format("{} has no effect {}", name.flag->name, when));
  }
}

void report_timing(const Flags& flags) {
  const Mode mode = parse_mode(flags);
  const std::string when =
      mode != Mode::profile ? "under --mode=" + printable(flags["--mode"]) : "under --profiling-enabled=false";
  if (mode != Mode::profile || !flags.boolean("--profiling-enabled", true)) {
    report_given(flags, {"--warmup-iterations", "--profiling-iterations", "--profiling-duration", "--min-iterations"},
                 when);
  } else if (flags.integer("--profiling-iterations") != 0) {
    report_given(flags, {"--profiling-duration", "--min-iterations"}, "unless --profiling-iterations is 0 or left out");
  }
  if (mode != Mode::profile) report_given(flags, {"--profiling-enabled", "--verification-enabled"}, when);
  if (!launches(mode)) report_given(flags, {"--print-kernel-before-running"}, when);
}

}  // namespace

Mode parse_mode(const Flags& flags) {
  const std::string word = flags.word("--mode");
  if (!flags.has("--mode") || word == "profile") return Mode::profile;
  if (word == "trace") return Mode::trace;
  if (word == "dry_run" || word == "dry") return Mode::dry_run;
  if (word == "enumerate") return Mode::enumerate;
  flags.refuse("--mode", "must be profile, trace, dry_run or enumerate");
}

ProfileSettings::ProfileSettings(const Flags& flags, Device device)
    : verify(flags.boolean("--verification-enabled", true)),
      time(flags.boolean("--profiling-enabled", true)),
      announce(flags.boolean("--print-kernel-before-running")),
      verbose(flags.boolean("--verbose", true)) {
  if (parse_mode(flags) == Mode::trace) verify = time = false;
  const bool gpu = device.kind == Device::Kind::cuda;
  const bool by_time = flags.has("--profiling-duration") || flags.has("--min-iterations");
  const int iterations = gpu ? 100 : device == Device::sim() ? 1 : 3;
  rules = {.warmup = flags.integer("--warmup-iterations", gpu ? 10 : 0),
           .iterations = flags.integer("--profiling-iterations", by_time ? 0 : iterations),
           .microseconds = 1000 * static_cast<double>(flags.integer("--profiling-duration", 10)),
           .least_iterations = flags.integer("--min-iterations", gpu ? 10 : 1)};
}

Verdict ProfileSettings::measure(const Sets& operands, const Launch& launch, std::optional<Timing>& timing) const {
  const Recording recording = time ? record_window(operands, launch, default_window(operands.machine()))
                                   : Recording{.replay = [&launch] { launch(0); }, .sets = {}};
  if (verify) {
    if (Verdict mismatch = operands.verify(recording.replay, recording.sets)) return mismatch;
  } else {
    recording.replay();  // on sim, the first call compiles
    operands.machine().wait();
  }
  if (time) timing = time_calls(operands.machine(), recording, rules);
  return std::nullopt;
}

double parse_window(const Flags& flags, double fallback_microseconds) {
  if (!flags.has("--window-ms")) return fallback_microseconds;
  const double milliseconds = flags.real("--window-ms", 0);
  if (milliseconds < 0.01 || milliseconds > 60'000) flags.refuse("--window-ms", "must be from 0.01 to 60000");
  return 1000 * milliseconds;
}

void report_unused_flags(const Flags& flags) {
  if (flags.boolean("--device-info")) {
    for (const auto& [flag, text] : flags.given()) {
      if (!has_word("--device-info --device --arch", flag->name)) report_given(flags, {*flag}, "beside --device-info");
    }
    return;
  }
  report_timing(flags);
  const auto has_blocks = [](std::string_view recipe) { return recipe.starts_with("block"); };
  const auto is_on = [](std::string_view word) { return to_boolean(word).value_or(false); };
  if (std::ranges::all_of(split(flags.word("--recipe"), ','), has_blocks) &&
      std::ranges::any_of(split(flags["--fast_accum"], ','), is_on)) {
    report_given(flags, {"--fast_accum"}, "under block scales, whose accumulators are always promoted to f32");
  }
  if (flags.has("--output")) return;
  report_given(flags, {"--append"}, "without --output");
  if (!flags.has("--junit-output")) report_given(flags, {"--tags"}, "without --output or --junit-output");
}

void report_unused_flags(const Flags& flags, Device device) {
  if (device == Device::cpu()) report_given(flags, {"--sm_limit", "--fast_accum"}, "on the cpu device");
}

}  // namespace raddle::detail::cli
