// Finds the fastest of one workload's candidates: a short pass over them all, then longer rounds among the best.
#pragma once

#include "cli/commands/suite_run.hpp"

namespace raddle::detail::cli {

struct Entrant {
  Run run;
  Estimate estimate;
  bool saved = false;  // whether it is the tuning file's entry
  Outcome outcome{};
  double first_microseconds = NAN;
  double final_microseconds = NAN;
};

/// Verifies and times the entrants, of which the first is the planner's pick. That, a saved one and the fastest
/// `finalists` get a final time.
void run_tournament(const SuiteRun& rules, const SuiteRow& row, std::vector<Entrant>& entrants, std::size_t finalists);

/// The place of the entrant with the least mean time over tournaments that had the same entrants, and that time. It is
/// infinite if none got through every final.
inline std::pair<std::size_t, double> overall_winner(std::span<const std::vector<Entrant>> tournaments) {
  std::pair<std::size_t, double> best{0, INFINITY};
  for (std::size_t place = 0; place < tournaments.front().size(); ++place) {
    double mean = 0;
    for (const auto& each : tournaments)
      mean += each.at(place).final_microseconds / static_cast<double>(tournaments.size());
    if (mean < best.second) best = {place, mean};
  }
  return best;
}

}  // namespace raddle::detail::cli
