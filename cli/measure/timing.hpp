// Timing by interleaved windows. A GPU's clock swings with its power draw, so whatever is compared must take turns.
#pragma once

#include "cli/measure/sets.hpp"

namespace raddle::detail::cli {

inline constexpr double kDefaultWindowMicroseconds = 2000;

/// On the host, where a call can take seconds, a window is one call unless the user asks for more.
inline double default_window(const Machine& machine, double on_a_gpu = kDefaultWindowMicroseconds) {
  return machine.is_gpu() ? on_a_gpu : 0;
}

/// Recorded calls, and how often a window replays them.
struct Recording {
  Work replay;
  SetRange sets;  // those that the calls use
  int calls = 1;
  int replays = 1;
  double rough_microseconds = 0;  // of one call; 0 if it was not timed

  [[nodiscard]] double window_microseconds() const { return rough_microseconds * calls * replays; }
  void run_window() const {
    for (int done = 0; done < replays; ++done) replay();
  }
  /// Sets `replays` so that a window lasts about this long, or one replay.
  void fit_window(double microseconds);
};

/// Records `calls` calls, which take the `sets` in turn.
Recording record_calls(const Sets& operands, const Launch& launch, SetRange sets, int calls);

/// Records whole rotations of all the sets, for a window of about this length; with 0, of one rotation.
Recording record_window(const Sets& operands, const Launch& launch, double microseconds);

/// Loads a GPU with the recordings' windows for `load_microseconds`, and at least for one. Then gives each a window in
/// every round, forwards and backwards in turn (A B B A). Returns each one's mean microseconds a call.
std::vector<double> interleave(Machine& machine, const std::vector<Recording>& recordings, int rounds,
                               double load_microseconds);

struct TimingRules {
  i64 warmup = 0;
  i64 iterations = 0;  // with 0, as many as last for `microseconds`, and at least `least_iterations`
  double microseconds = 0;
  i64 least_iterations = 0;
};

struct Timing {
  double microseconds = 0;          // a call
  std::optional<double> deviation;  // of that time between the windows, if there were several
  i64 calls = 0;
};

/// Times one recording in up to 10 windows. Counts are rounded up to whole replays, of which a GPU gets at least 5.
Timing time_calls(Machine& machine, const Recording& recording, const TimingRules& rules);

/// An even number of rounds, at least `least`, that lasts about this long.
int rounds_lasting(const std::vector<Recording>& recordings, double microseconds, int least);

}  // namespace raddle::detail::cli
