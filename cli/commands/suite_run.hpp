// What `bench` and `tune` both start from.
#pragma once

#include "cli/commands/columns.hpp"
#include "cli/input/suite.hpp"
#include "cli/measure/timing.hpp"

namespace raddle::detail::cli {

struct SuiteRun {
  /// On the host, where a call can take seconds, a window is one call unless the user asks for more.
  SuiteRun(const Flags& given, double window_on_a_gpu)
      : flags(given), window(1000 * flags.real("--window-ms", race.machine.is_gpu() ? window_on_a_gpu / 1000 : 0)) {
    flags.require(!flags.has("--window-ms") || (window >= 10 && window <= 6e7), "--window-ms",
                  "must be from 0.01 to 60000");
    target.check(types);
  }

  /// Keeps what `record` gives, if its replay is right.
  Outcome enter(std::vector<Recording>& right, const Operands& operands, const std::string& what, Rounding rounding,
                const std::function<Recording()>& record) const {
    return attempt(race.machine, what, [&] {
      const Recording recording = record();
      Verdict mismatch = operands.verify(recording.replay, recording.sets, rounding);
      if (!mismatch) right.push_back(recording);
      return mismatch;
    });
  }

  const Flags& flags;
  const Choice choice = parse_choice(flags);
  const std::vector<SuiteRow> suite = read_suite(flags);
  const Workload& types = suite.front().workload;
  const Target target = Target::for_running(flags, choice.narrows());
  const Race race{*target.machine, flags.boolean("--back-to-back")};
  const double window;  // in microseconds
  ExitCode exit_code;
};

/// Calls `use` with the items, so many at a time.
void for_each_batch(auto&& items, std::size_t size, const auto& use) {
  for (std::span rest(items); !rest.empty(); rest = rest.subspan(std::min(size, rest.size()))) {
    use(rest.first(std::min(size, rest.size())));
  }
}

}  // namespace raddle::detail::cli
