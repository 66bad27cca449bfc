// Timing by interleaved windows. A GPU's clock swings with its power draw, so whatever is compared must take turns.
#pragma once

#include "cli/measure/operands.hpp"

namespace raddle::detail::cli {

inline constexpr double kDefaultWindowMicroseconds = 2000;

/// The nearest count to `total / each`, from 1 to `most`.
inline int count_to_fill(double total, double each, int most = 1 << 24) {
  return each > 0 ? static_cast<int>(std::clamp<double>(std::round(total / each), 1, most)) : 1;
}

/// Recorded calls, and how often a window replays them.
struct Recording {
  Work replay;
  SetRange sets{};  // those that the calls use
  int calls = 1;
  int replays = 1;
  double rough_microseconds = 0;  // of one call; 0 if it was not timed

  [[nodiscard]] double window_microseconds() const { return rough_microseconds * calls * replays; }
  /// Sets `replays` so that a window lasts about this long, or one replay.
  void fit_window(double microseconds) { replays = count_to_fill(microseconds, rough_microseconds * calls); }
  /// Runs a window.
  void operator()() const {
    for (int done = 0; done < replays; ++done) replay();
  }
};

/// Records `calls` calls, which take the `sets` in turn.
Recording record_calls(Machine& machine, const Launch& launch, SetRange sets, int calls);

/// Records whole rotations of all the sets, for a window of about this length; with 0, of one rotation.
Recording record_window(const Operands& operands, const Launch& launch, double microseconds);

/// Loads a GPU with the recordings' windows for `load_microseconds`, and at least for one. Then gives each a window in
/// every round, forwards and backwards in turn (A B B A). Returns each one's mean microseconds a call.
std::vector<double> interleave(Machine& machine, const std::vector<Recording>& recordings, int rounds,
                               double load_microseconds);

/// An even number of rounds, at least `least`, that lasts about this long.
int rounds_lasting(const std::vector<Recording>& recordings, double microseconds, int least);

struct TimingRules {
  i64 warmup = 0;
  i64 iterations = 0;  // with 0, as many as last for `microseconds`, and at least `least_iterations`
  double microseconds = 0;
  i64 least_iterations = 0;
};

/// What was not measured is NaN.
struct Timing {
  double microseconds = NAN;  // a call
  double deviation = NAN;     // of that time between the windows, if there were several
  i64 calls = 0;
};

/// Times one recording in up to 10 windows. Counts are rounded up to whole replays, of which a GPU gets at least 5.
Timing time_calls(Machine& machine, const Recording& recording, const TimingRules& rules);

/// Times calls as a model makes them, where a GEMM follows some other library's kernel. Back to back, PDL lets a call
/// overlap with the one before it, which flatters short calls. So on a GPU a foreign kernel precedes each.
struct Race {
  Race(Machine& host, bool back_to_back);

  /// The launch, after the foreign kernel.
  [[nodiscard]] Launch after_foreign(const Launch& launch) const;
  /// As interleave(), but in one round on the host. The foreign kernel's time, which would pull every ratio towards 1,
  /// is subtracted.
  [[nodiscard]] std::vector<double> times(const std::vector<Recording>& recordings, int rounds, double load) const;

  Machine& machine;
  double foreign_microseconds = NAN;  // in a graph of nothing else; NaN if there is no foreign kernel
};

}  // namespace raddle::detail::cli
