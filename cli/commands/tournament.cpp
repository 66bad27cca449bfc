#include "cli/commands/tournament.hpp"

namespace raddle::detail::cli {
namespace {

constexpr int kMostCallsInFirstPass = 64;  // recording a call costs more than running a small one
constexpr int kFinalRounds = 6;
constexpr double kFinalWindows = 4;  // a final window is as long as this many of the first pass
constexpr double kWarmingMicroseconds = 10'000;

/// Makes the first pass's small graphs, sized without running them: by each estimate, scaled by how the first turned
/// out.
struct ShortRecorder {
  const Operands& operands;
  double window;
  std::optional<Recording> pacer{};  // one rotation of the first entrant
  double pacer_estimate = 0;
  int next_set = 0;

  Recording operator()(const Entrant& entrant, const Launch& launch) {
    if (!operands.machine.is_gpu()) return record_window(operands, launch, window);
    if (!pacer) {
      pacer_estimate = entrant.estimate.microseconds;
      pacer = record_window(operands, launch, 0);
    }
    const double slowdown = entrant.estimate.microseconds / pacer_estimate;
    const double expected = pacer->rough_microseconds * (slowdown > 1 ? std::min(slowdown, 100.0) : 1);
    int calls = std::max(count_to_fill(window, expected, kMostCallsInFirstPass), 2);

    // It takes whole rotations, or else the sets after those of the entrant before.
    const int sets = operands.sets.count;
    if (calls >= sets) calls = calls / sets * sets;
    if (next_set + calls > sets) next_set = 0;
    Recording recording = record_calls(operands.machine, launch, {next_set, std::min(calls, sets)}, calls);
    next_set += recording.sets.count;
    recording.rough_microseconds = expected;
    if (calls >= sets) recording.fit_window(window);
    return recording;
  }
};

}  // namespace

void run_tournament(const SuiteRun& rules, const SuiteRow& row, std::vector<Entrant>& entrants, std::size_t finalists) {
  const auto workspace_bytes = [](const Entrant& entrant) { return entrant.run.workspace_bytes; };
  const Race& race = rules.race;
  const Operands operands(race.machine, row.workload, workspace_bytes(std::ranges::max(entrants, {}, workspace_bytes)));
  std::vector<Entrant*> right;
  std::vector<Recording> recordings;
  const auto enter = [&](Entrant& entrant, auto&& record) {
    const Launch launch = race.after_foreign(operands.launch(entrant.run.options));
    entrant.outcome = rules.enter(recordings, operands, row.title() + ": " + entrant.run.label(), Rounding::once,
                                  [&] { return record(entrant, launch); });
    if (entrant.outcome.good()) right.push_back(&entrant);
  };

  ShortRecorder recorder{operands, rules.window};
  for (Entrant& entrant : entrants) {
    if (rules.flags.boolean("--print-kernel-before-running")) say("  running {}", entrant.run.label());
    enter(entrant, recorder);
  }
  if (right.empty()) return;
  // A short graph covers only some sets. At each end of a round, where one would run twice running and find them in
  // the cache, the pacer goes through them all.
  const bool paced = recorder.pacer && operands.sets.count > 2;
  if (paced) {
    recordings.insert(recordings.begin(), *recorder.pacer);
    recordings.push_back(*recorder.pacer);
  }
  std::vector<double> times = race.times(recordings, 2, kWarmingMicroseconds);
  for (std::size_t index = paced ? 1 : 0; Entrant * entrant : right) entrant->first_microseconds = times[index++];
  std::ranges::stable_sort(right, {}, &Entrant::first_microseconds);

  recordings.clear();
  for (Entrant* entrant : std::exchange(right, {})) {
    if (right.size() >= finalists && entrant != entrants.data() && !entrant->saved) continue;
    enter(*entrant, [&](auto&, auto& launch) { return record_window(operands, launch, kFinalWindows * rules.window); });
  }
  if (!right.empty()) times = race.times(recordings, kFinalRounds, kWarmingMicroseconds);
  for (std::size_t index = 0; Entrant * entrant : right) entrant->final_microseconds = times[index++];
}

}  // namespace raddle::detail::cli
