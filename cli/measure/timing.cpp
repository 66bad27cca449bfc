#include "cli/measure/timing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace raddle::detail::cli {
namespace {

constexpr int kMaxCallsInAGraph = 1024;
constexpr i64 kLeastWindowsOnAGpu = 5;
constexpr i64 kMostWindows = 10;
constexpr double kShortestCallMicroseconds = 0.5;  // keeps the counts finite when a call launches nothing

/// The nearest count to `total / each`, from 1 to `most`.
int count_to_fill(double total, double each, int most) {
  return each > 0 ? static_cast<int>(std::clamp(std::round(total / each), 1.0, static_cast<double>(most))) : 1;
}

Work window_of(const Recording& recording) {
  return [&recording] { recording.run_window(); };
}

Recording record_loaded(const Sets& operands, const Launch& launch, SetRange sets, int calls) {
  const auto work = [=] {
    for (int call = 0; call < calls; ++call) launch(sets.first + call % sets.count);
  };
  return {.replay = operands.machine().record(work), .sets = sets, .calls = calls};
}

}  // namespace

void Recording::fit_window(double microseconds) {
  replays = count_to_fill(microseconds, rough_microseconds * calls, 1 << 24);
}

Recording record_calls(const Sets& operands, const Launch& launch, SetRange sets, int calls) {
  // A first call loads kernels, which a library may be unable to do during a capture.
  if (operands.machine().is_gpu()) launch(sets.first);
  return record_loaded(operands, launch, sets, calls);
}

Recording record_window(const Sets& operands, const Launch& launch, double microseconds) {
  Machine& machine = operands.machine();
  const SetRange sets = operands.all_sets();
  Recording recording = record_calls(operands, launch, sets, sets.count);
  if (!machine.is_gpu() && microseconds == 0) return recording;

  // A graph's first replay includes its upload, and starts on an idle GPU.
  const double rotation =
      std::max(machine.time({recording.replay, recording.replay})[1], kShortestCallMicroseconds * sets.count);
  const int rotations = count_to_fill(std::min(microseconds, kDefaultWindowMicroseconds), rotation,
                                      std::max(kMaxCallsInAGraph / sets.count, 1));
  if (rotations > 1) recording = record_loaded(operands, launch, sets, rotations * sets.count);
  recording.rough_microseconds = rotation / sets.count;
  recording.fit_window(microseconds);
  return recording;
}

std::vector<double> interleave(Machine& machine, const std::vector<Recording>& recordings, int rounds,
                               double load_microseconds) {
  const std::size_t count = recordings.size();
  std::vector<Work> windows;
  for (double load = 0; machine.is_gpu() && (windows.empty() || load < load_microseconds);) {
    const Recording& recording = recordings[windows.size() % count];
    windows.push_back(window_of(recording));
    load += std::max(recording.window_microseconds(), kShortestCallMicroseconds);
  }

  const std::size_t untimed = windows.size();
  std::vector<std::size_t> turns;
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t place = 0; place < count; ++place) {
      turns.push_back(round % 2 == 0 ? place : count - 1 - place);
      windows.push_back(window_of(recordings[turns.back()]));
    }
  }

  const std::vector<double> times = machine.time(windows);
  std::vector<double> means(count);
  for (std::size_t turn = 0; turn < turns.size(); ++turn) {
    const Recording& recording = recordings[turns[turn]];
    means[turns[turn]] += times[untimed + turn] / recording.calls / recording.replays / rounds;
  }
  return means;
}

Timing time_calls(Machine& machine, const Recording& recording, const TimingRules& rules) {
  for (i64 done = 0; done < rules.warmup; done += recording.calls) recording.replay();
  i64 replays = ceil_div<i64>(rules.iterations > 0 ? rules.iterations : rules.least_iterations, recording.calls);
  if (rules.iterations == 0) {
    const double each =
        machine.is_gpu() ? recording.rough_microseconds * recording.calls : machine.time({recording.replay}).front();
    replays = std::max<i64>(replays, count_to_fill(rules.microseconds, each, 1 << 24));
  }
  if (machine.is_gpu()) replays = std::max(replays, kLeastWindowsOnAGpu);

  const auto count = static_cast<std::size_t>(std::min(replays, kMostWindows));
  std::vector<Recording> parts(count, recording);
  std::vector<Work> windows;
  if (machine.is_gpu()) windows.push_back(recording.replay);  // so that the queue is full from the start
  for (std::size_t index = 0; index < count; ++index) {
    parts[index].replays = static_cast<int>((static_cast<std::size_t>(replays) + index) / count);
    windows.push_back(window_of(parts[index]));
  }
  const std::vector<double> all = machine.time(windows);
  const std::span<const double> times = std::span(all).last(count);

  const i64 calls = replays * recording.calls;
  const double mean = std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(calls);
  if (count == 1) return {mean, std::nullopt, calls};
  double squares = 0;
  for (std::size_t index = 0; index < count; ++index) {
    squares += std::pow(times[index] / recording.calls / parts[index].replays - mean, 2);
  }
  return {mean, std::sqrt(squares / static_cast<double>(count - 1)), calls};
}

int rounds_lasting(const std::vector<Recording>& recordings, double microseconds, int least) {
  double round = 0;
  for (const Recording& recording : recordings) round += recording.window_microseconds();
  return std::max(2 * count_to_fill(microseconds, 2 * round, 1 << 12), least);
}

}  // namespace raddle::detail::cli
