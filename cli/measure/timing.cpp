#include "cli/measure/timing.hpp"

namespace raddle::detail::cli {

constexpr double kShortestCallMicroseconds = 0.5;  // keeps the counts finite when a call launches nothing

Recording record_calls(Machine& machine, const Launch& launch, SetRange sets, int calls) {
  // A first call loads kernels, which a library may be unable to do during a capture.
  if (machine.is_gpu()) launch(sets.first);
  const Work replay = machine.record([=] {
    for (int call = 0; call < calls; ++call) launch(sets.first + call % sets.count);
  });
  return {replay, sets, calls};
}

Recording record_window(const Operands& operands, const Launch& launch, double microseconds) {
  constexpr int kMaxCallsInAGraph = 1024;
  Machine& machine = operands.machine;
  const int sets = operands.sets.count;
  Recording recording = record_calls(machine, launch, operands.sets, sets);
  if (!machine.is_gpu() && microseconds == 0) return recording;

  // A graph's first replay includes its upload, and starts on an idle GPU.
  const double rotation = std::max(machine.time({recording, recording})[1], kShortestCallMicroseconds * sets);
  const int rotations = count_to_fill(std::min(microseconds, kDefaultWindowMicroseconds), rotation,
                                      std::max(kMaxCallsInAGraph / sets, 1));
  if (rotations > 1) recording = record_calls(machine, launch, operands.sets, rotations * sets);
  recording.rough_microseconds = rotation / sets;
  recording.fit_window(microseconds);
  return recording;
}

std::vector<double> interleave(Machine& machine, const std::vector<Recording>& recordings, int rounds,
                               double load_microseconds) {
  const std::size_t count = recordings.size();
  std::vector<Work> windows;
  for (double load = 0; machine.is_gpu() && (windows.empty() || load < load_microseconds);) {
    const Recording& recording = recordings[windows.size() % count];
    windows.emplace_back(std::cref(recording));
    load += std::max(recording.window_microseconds(), kShortestCallMicroseconds);
  }
  const std::size_t untimed = windows.size();
  const std::size_t turns = static_cast<std::size_t>(rounds) * count;
  const auto whose = [&](std::size_t turn) { return turn / count % 2 == 0 ? turn % count : count - 1 - turn % count; };
  for (std::size_t turn = 0; turn < turns; ++turn) windows.emplace_back(std::cref(recordings[whose(turn)]));

  const std::vector<double> times = machine.time(windows);
  std::vector<double> means(count);
  for (std::size_t turn = 0; turn < turns; ++turn) {
    const Recording& recording = recordings[whose(turn)];
    means[whose(turn)] += times[untimed + turn] / recording.calls / recording.replays / rounds;
  }
  return means;
}

int rounds_lasting(const std::vector<Recording>& recordings, double microseconds, int least) {
  double round = 0;
  for (const Recording& recording : recordings) round += recording.window_microseconds();
  return std::max(2 * count_to_fill(microseconds, 2 * round, 1 << 12), least);
}

Timing time_calls(Machine& machine, const Recording& recording, const TimingRules& rules) {
  constexpr i64 kLeastWindowsOnAGpu = 5;
  constexpr i64 kMostWindows = 10;
  for (i64 done = 0; done < rules.warmup; done += recording.calls) recording.replay();
  i64 replays = ceil_div<i64>(rules.iterations > 0 ? rules.iterations : rules.least_iterations, recording.calls);
  if (rules.iterations == 0) {
    const double each =
        machine.is_gpu() ? recording.rough_microseconds * recording.calls : machine.time({recording.replay}).front();
    replays = std::max<i64>(replays, count_to_fill(rules.microseconds, each));
  }
  if (machine.is_gpu()) replays = std::max(replays, kLeastWindowsOnAGpu);

  const i64 count = std::min(replays, kMostWindows);
  std::vector<Recording> windows(static_cast<std::size_t>(count), recording);
  for (i64 index = 0; Recording & window : windows) window.replays = static_cast<int>((replays + index++) / count);
  std::vector<Work> queue(machine.is_gpu() ? 1 : 0, recording.replay);  // so that it is full from the start
  queue.insert(queue.end(), windows.begin(), windows.end());
  const std::vector<double> all = machine.time(queue);

  const i64 calls = replays * recording.calls;
  const double mean = std::accumulate(all.end() - count, all.end(), 0.0) / static_cast<double>(calls);
  double squares = 0;
  for (auto time = all.end() - count; const Recording& window : windows) {
    squares += std::pow(*time++ / window.calls / window.replays - mean, 2);
  }
  return {mean, count == 1 ? NAN : std::sqrt(squares / static_cast<double>(count - 1)), calls};
}

Race::Race(Machine& host, bool back_to_back) : machine(host) {
  constexpr int kCalls = 1000;
  constexpr int kRounds = 20;
  constexpr double kLoadMicroseconds = 100'000;  // which brings an idle GPU's clock up
  if (back_to_back || !machine.is_gpu()) return;
  Recording alone = record_calls(
      machine, [&](int) { machine.run_foreign_kernel(); }, {}, kCalls);
  alone.rough_microseconds = 1;
  foreign_microseconds = interleave(machine, {alone}, kRounds, kLoadMicroseconds).front();
}

Launch Race::after_foreign(const Launch& launch) const {
  return [this, launch](int set) {
    if (!std::isnan(foreign_microseconds)) machine.run_foreign_kernel();
    launch(set);
  };
}

std::vector<double> Race::times(const std::vector<Recording>& recordings, int rounds, double load) const {
  constexpr double kLeast = 0.01;  // keeps the rates finite when a call launches nothing
  std::vector<double> all = interleave(machine, recordings, machine.is_gpu() ? rounds : 1, load);
  for (double& time : all) time = std::max(time - std::fmax(foreign_microseconds, 0), kLeast);
  return all;
}

}  // namespace raddle::detail::cli
