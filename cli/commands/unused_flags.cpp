#include "cli/commands/unused_flags.hpp"

#include <algorithm>

#include "cli/commands/profile_settings.hpp"
#include "cli/commands/report.hpp"
#include "cli/text/text.hpp"

namespace raddle::detail::cli {
namespace {

void report(std::string_view flag, std::string_view when) { complain(fmt::format("{} has no effect {}", flag, when)); }

/// Those of `names`, which are separated by spaces, that were given.
void report_given(const Flags& flags, std::string_view names, std::string_view when) {
  for (const std::string_view name : split(names, ' ')) {
    if (std::ranges::find(flags.given, name) != flags.given.end()) report(name, when);
  }
}

void report_timing(const Flags& flags) {
  constexpr const char* kTiming = "--warmup-iterations --profiling-iterations --profiling-duration --min-iterations";
  const Mode mode = parse_mode(flags.mode);
  if (mode != Mode::profile) {
    const std::string when = "under --mode=" + printable(flags.mode);
    report_given(flags, kTiming, when);
    report_given(flags, "--profiling-enabled --verification-enabled", when);
    if (!launches(mode)) report_given(flags, "--print-kernel-before-running", when);
  } else if (!parse_boolean("--profiling-enabled", flags.profiling_enabled, true)) {
    report_given(flags, kTiming, "under --profiling-enabled=false");
  } else if (parse_integer("--profiling-iterations", flags.profiling_iterations, 0, 0) != 0) {
    report_given(flags, "--profiling-duration --min-iterations", "unless --profiling-iterations is 0 or left out");
  }
}

void report_fast_accum(const ProblemFlags& flags) {
  const auto has_blocks = [](std::string_view recipe) { return lower_case(recipe).starts_with("block"); };
  const auto is_on = [](std::string_view word) { return parse_boolean("--fast_accum", word, false); };
  if (std::ranges::all_of(split(flags.recipe, ','), has_blocks) &&
      std::ranges::any_of(split(flags.fast_accum, ','), is_on)) {
    report("--fast_accum", "under block scales, whose accumulators are always promoted to f32");
  }
}

}  // namespace

void report_unused_flags(const Flags& flags) {
  if (parse_boolean("--device-info", flags.device_info, false)) {
    for (const std::string& flag : flags.given) {
      if (flag != "--device-info" && flag != "--device" && flag != "--arch") report(flag, "beside --device-info");
    }
    return;
  }
  report_timing(flags);
  report_fast_accum(flags.problem);
  if (!flags.output.empty()) return;
  report_given(flags, "--append", "without --output");
  if (flags.junit_output.empty()) report_given(flags, "--tags", "without --output or --junit-output");
}

void report_unused_flags(const Flags& flags, Device device) {
  if (device == Device::cpu()) report_given(flags, "--sm_limit --fast_accum", "on the cpu device");
}

}  // namespace raddle::detail::cli
