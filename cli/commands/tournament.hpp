// Finds the fastest of one workload's candidates: a short pass over them all, then longer rounds among the best.
#pragma once

#include "cli/commands/outcome.hpp"
#include "cli/commands/target.hpp"
#include "cli/measure/foreign_kernel.hpp"

namespace raddle::detail::cli {

struct Entrant {
  Run run;
  Estimate estimate;
  bool saved = false;  // whether it is the tuning file's entry
  Outcome outcome{};
  std::optional<double> first_microseconds{};
  std::optional<double> final_microseconds{};
};

struct TournamentRules {
  double window_microseconds = 0;  // of the first pass
  bool announce = false;           // print each entrant before it first runs
  ForeignKernel foreign;
};

/// Which of the entrants that are right reach the final, and so get a final time.
enum class Final : unsigned char {
  fastest,  // with the planner's pick and a saved one
  all,
};

/// Verifies and times the entrants. The planner's pick is the first. `name` is the workload's, for messages.
void run_tournament(Machine& machine, const Workload& workload, const std::string& name, std::vector<Entrant>& entrants,
                    const TournamentRules& rules, Final final);

struct Victory {
  std::size_t entrant = 0;
  double microseconds = 0;  // the mean of its final times
};

/// The entrant with the least time over tournaments that had the same entrants, in the same order. Nothing if none got
/// through every final.
std::optional<Victory> overall_winner(std::span<const std::vector<Entrant>> tournaments);

}  // namespace raddle::detail::cli
