#include "cli/commands/commands.hpp"
#include "cli/output/terminal.hpp"

namespace raddle::detail::cli {

void report_unused_flags(const Flags& flags) {
  const Mode mode = parse_mode(flags);
  const auto report = [&](bool are_unused, std::string_view names, std::string_view when) {
    for (const auto& [flag, text] : flags.given) {
      if (are_unused && has_word(names, flag->name)) complain("{} has no effect {}", flag->name, when);
    }
  };
  if (flags.boolean("--device-info")) {
    for (const auto& [flag, text] : flags.given) {
      report(!has_word("--device-info --device --arch", flag->name), flag->name, "beside --device-info");
    }
    return;
  }
  const bool profiles = mode == Mode::profile;
  const bool times = profiles && flags.boolean("--profiling-enabled", true);
  const std::string when = profiles ? "under --profiling-enabled=false" : "under --mode=" + printable(flags["--mode"]);
  report(!times, "--warmup-iterations --profiling-iterations --profiling-duration --min-iterations", when);
  report(times && flags.integer("--profiling-iterations") != 0, "--profiling-duration --min-iterations",
         "unless --profiling-iterations is 0 or left out");
  report(!profiles, "--profiling-enabled --verification-enabled", when);
  report(!profiles && mode != Mode::trace, "--print-kernel-before-running", when);
  report(std::ranges::all_of(split(flags.word("--recipe"), ','), [](auto name) { return name.starts_with("block"); }) &&
             std::ranges::count(split(flags["--fast_accum"], ','), true, to_boolean) > 0,
         "--fast_accum", "under block scales, whose accumulators are always promoted to f32");
  report(!flags.has("--output"), "--append", "without --output");
  report(!flags.has("--output") && !flags.has("--junit-output"), "--tags", "without --output or --junit-output");
}

}  // namespace raddle::detail::cli
