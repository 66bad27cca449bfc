#include "cli/commands/tournament.hpp"

#include "cli/measure/operands.hpp"
#include "cli/measure/timing.hpp"

namespace raddle::detail::cli {
namespace {

constexpr int kMostCallsInFirstPass = 64;  // recording a call costs more than running a small one
constexpr std::size_t kFinalists = 4;
constexpr int kFinalRounds = 6;
constexpr double kFinalWindows = 4;  // a final window is as long as this many of the first pass
constexpr double kWarmingMicroseconds = 10'000;

std::size_t largest_workspace(const std::vector<Entrant>& entrants) {
  std::size_t bytes = 0;
  for (const Entrant& entrant : entrants) bytes = std::max(bytes, entrant.run.workspace_bytes());
  return bytes;
}

class Tournament {
 public:
  Tournament(Machine& machine, const Workload& workload, const std::string& name, std::vector<Entrant>& entrants,
             const TournamentRules& rules)
      : machine_(machine),
        operands_(machine, workload, largest_workspace(entrants)),
        name_(name),
        entrants_(entrants),
        rules_(rules) {}

  /// Returns the entrants that are right, fastest first.
  std::vector<Entrant*> first_pass() {
    std::vector<Entrant*> right;
    std::vector<Recording> recordings;
    for (Entrant& entrant : entrants_) {
      if (rules_.announce) say("  running {}", entrant.run.label());
      if (auto recording = enter(entrant, [&](const Launch& launch) { return record_short(entrant, launch); })) {
        right.push_back(&entrant);
        recordings.push_back(std::move(*recording));
      }
    }
    if (right.empty()) return right;

    // A short graph covers only some sets. At each end of a round, where one would run twice running and find them in
    // the cache, the pacer goes through them all.
    const bool paced = pacer_ && operands_.all_sets().count > 2;
    if (paced) {
      recordings.insert(recordings.begin(), *pacer_);
      recordings.push_back(*pacer_);
    }
    const std::vector<double> times = interleave(machine_, recordings, machine_.is_gpu() ? 2 : 1, kWarmingMicroseconds);
    for (std::size_t index = 0; index < right.size(); ++index) {
      right[index]->first_microseconds = rules_.foreign.subtracted_from(times[index + (paced ? 1 : 0)]);
    }
    std::ranges::stable_sort(right, {}, &Entrant::first_microseconds);
    return right;
  }

  void final_rounds(const std::vector<Entrant*>& ranking, std::size_t places) {
    std::vector<Entrant*> finalists;
    std::vector<Recording> recordings;
    const auto record = [this](const Launch& launch) {
      return record_window(operands_, launch, kFinalWindows * rules_.window_microseconds);
    };
    for (Entrant* entrant : ranking) {
      if (finalists.size() >= places && entrant != &entrants_.front() && !entrant->saved) continue;
      if (auto recording = enter(*entrant, record)) {
        finalists.push_back(entrant);
        recordings.push_back(std::move(*recording));
      }
    }
    if (finalists.empty()) return;
    const std::vector<double> times =
        interleave(machine_, recordings, machine_.is_gpu() ? kFinalRounds : 1, kWarmingMicroseconds);
    for (std::size_t index = 0; index < finalists.size(); ++index) {
      finalists[index]->final_microseconds = rules_.foreign.subtracted_from(times[index]);
    }
  }

 private:
  /// Records the entrant's calls and verifies their replay.
  std::optional<Recording> enter(Entrant& entrant, const std::function<Recording(const Launch&)>& record) const {
    Recording recording;
    entrant.outcome = attempt(machine_, fmt::format("{}: {}", name_, entrant.run.label()), [&] {
      recording = record(rules_.foreign.before(operands_.launch(entrant.run.options)));
      return operands_.verify(recording.replay, recording.sets);
    });
    if (!entrant.outcome.good()) return std::nullopt;
    return recording;
  }

  /// A small graph, sized without running it: by its estimate, scaled by how the first entrant's turned out.
  Recording record_short(const Entrant& entrant, const Launch& launch) {
    if (!machine_.is_gpu()) return record_window(operands_, launch, rules_.window_microseconds);
    if (!pacer_) {
      pacer_ = record_window(operands_, launch, 0);
      pacer_estimate_ = entrant.estimate.microseconds;
    }
    const double slowdown = entrant.estimate.microseconds / pacer_estimate_;
    const double expected = pacer_->rough_microseconds * (slowdown > 1 ? std::min(slowdown, 100.0) : 1);
    const double wanted = std::max(std::round(rules_.window_microseconds / expected), 2.0);
    int calls = static_cast<int>(std::min<double>(wanted, kMostCallsInFirstPass));

    // It takes whole rotations, or else the sets after those of the entrant before.
    const int sets = operands_.all_sets().count;
    if (calls >= sets) calls = calls / sets * sets;
    if (next_set_ + calls > sets) next_set_ = 0;
    const SetRange range{next_set_, std::min(calls, sets)};
    next_set_ += range.count;

    Recording recording = record_calls(operands_, launch, range, calls);
    recording.rough_microseconds = expected;
    if (range.count == sets) recording.fit_window(rules_.window_microseconds);
    return recording;
  }

  Machine& machine_;
  Operands operands_;
  const std::string& name_;
  std::vector<Entrant>& entrants_;
  const TournamentRules& rules_;
  std::optional<Recording> pacer_;  // one rotation of the first entrant
  double pacer_estimate_ = 0;
  int next_set_ = 0;
};

}  // namespace

void run_tournament(Machine& machine, const Workload& workload, const std::string& name, std::vector<Entrant>& entrants,
                    const TournamentRules& rules, Final final) {
  Tournament tournament(machine, workload, name, entrants, rules);
  tournament.final_rounds(tournament.first_pass(), final == Final::all ? entrants.size() : kFinalists);
}

std::optional<Victory> overall_winner(std::span<const std::vector<Entrant>> tournaments) {
  std::optional<Victory> best;
  for (std::size_t entrant = 0; entrant < tournaments.front().size(); ++entrant) {
    double sum = 0;
    for (const std::vector<Entrant>& entrants : tournaments)
      sum += entrants.at(entrant).final_microseconds.value_or(NAN);
    const double mean = sum / static_cast<double>(tournaments.size());
    if (std::isfinite(mean) && (!best || mean < best->microseconds)) best = {entrant, mean};
  }
  return best;
}

}  // namespace raddle::detail::cli
