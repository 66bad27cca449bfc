#include <numeric>
#include <unordered_map>

#include "cli/commands/columns.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/settings.hpp"
#include "cli/commands/tournament.hpp"
#include "cli/input/suite.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kFirstWindowMicroseconds = 500;
constexpr int kDefaultCandidates = 32;
constexpr int kDefaultCandidatesOnSim = 3;
constexpr std::size_t kContestsInABatch = 64;  // planned and compiled together, and held in memory

using SuiteRows = std::vector<const SuiteRow*>;

/// The rows that compete for one entry of the tuning file.
struct Contest {
  SuiteRows rows;
  std::vector<std::vector<Entrant>> entrants{};  // for each row, the same candidates in the same order
  Outcome outcome{};                             // of planning
};

Cells entrant_cells(const Entrant& entrant, bool pick) {
  const Options& options = entrant.run.options;
  return schedule_cells(options.schedule) |
         Cells{{"kernel", options.kernel},
               {"predicted_us", entrant.estimate.microseconds},
               {"predicted_dram_bytes", fmt::format("{:.0f}", entrant.estimate.dram_bytes)},
               {"predicted_l2_bytes", fmt::format("{:.0f}", entrant.estimate.l2_bytes)},
               {"first_us", entrant.first_microseconds},
               {"final_us", entrant.final_microseconds},
               {"pick", pick ? 1 : 0},
               {"disposition", disposition_name(entrant.outcome.disposition)}};
}

std::string tuning_path(const Flags& flags) {
  const std::string named = flags.has("--output") ? flags["--output"] : environment(kTuningFileVariable);
  return named.empty() ? kDefaultTuningFile : named;
}

class Tuner {
 public:
  explicit Tuner(const Flags& flags)
      : choice_(parse_choice(flags)),
        suite_(read_suite(flags)),
        target_(Target::for_running(flags, choice_.narrows())),
        gpu_(target_.require_gpu("tune")),
        machine_(target_.make_machine()),
        limit_(flags.integer("--candidates", machine_->is_gpu() ? kDefaultCandidates : kDefaultCandidatesOnSim)),
        rules_{parse_window(flags, default_window(*machine_, kFirstWindowMicroseconds)),
               flags.boolean("--print-kernel-before-running"),
               {*machine_, flags.boolean("--back-to-back")}},
        path_(tuning_path(flags)),
        // A missing file is no fault here, and save() refuses one that cannot be used.
        saved_(path_, [](const std::string&) {}) {
    const NamedFile suite{"suite", flags["suite"]};
    const NamedFile log{"--log", flags["--log"]};
    refuse_to_overwrite({"the tuning file", path_}, {suite});
    check_outputs({log}, {suite, {"tuning file", path_}});
    target_.check(suite_.front().workload);
    save();  // finds a file that cannot be used before any time is spent
    log_.emplace(log, log_columns(suite_.front().workload));
  }

  int run() {
    say("{:<{}} {:>5} {:>9} {:>9} {:>9} winner split/slices raster/group", "name", name_width(), "tried", "pick us",
        "best us", "pick/best");
    try {
      const std::vector<SuiteRows> all = rows_by_entry();
      Progress progress(suite_.size(), "rows");
      for (std::size_t first = 0; first < all.size(); first += kContestsInABatch) {
        for (Contest& contest :
             prepare(std::span(all).subspan(first, std::min(kContestsInABatch, all.size() - first)))) {
          tune(contest);
          progress.advance(contest.rows.size());
        }
      }
    } catch (const std::exception&) {
      save();
      throw;
    }
    save();
    print_summary();
    return exit_code_.value();
  }

 private:
  [[nodiscard]] int name_width() const { return suite_.front().workload.grouped() ? 42 : 22; }

  /// The library cannot see the sizes of groups, so rows that differ only in those need one winner between them.
  [[nodiscard]] std::vector<SuiteRows> rows_by_entry() const {
    std::vector<SuiteRows> all;
    std::unordered_map<std::string, std::size_t> places;
    for (const SuiteRow& row : suite_) {
      std::size_t place = all.size();
      if (row.workload.grouped())
        place = places.emplace(tuning_key(target_.problem(row.workload), gpu_), place).first->second;
      if (place == all.size()) all.emplace_back();
      all[place].push_back(&row);
    }
    return all;
  }

  std::vector<Contest> prepare(std::span<const SuiteRows> batch) {
    std::vector<Contest> contests(batch.size());
    run_in_parallel(batch.size(), [&](std::size_t index) { contests[index] = plan_contest(batch[index]); });
    Plans plans;
    for (const Contest& contest : contests) {
      for (const std::vector<Entrant>& entrants : contest.entrants) {
        for (const Entrant& entrant : entrants) plans.push_back(entrant.run.plans.front());
      }
    }
    target_.add_kernels(precompiler_, plans);
    precompiler_.build();
    if (const auto failure = precompiler_.failure(plans)) throw Error(Error::Kind::failed, *failure);
    return contests;
  }

  [[nodiscard]] Contest plan_contest(const SuiteRows& rows) const {
    Contest contest{rows};
    std::vector<Candidate> found;
    try {
      found = target_.matching(rows.front()->workload, choice_);
      if (found.empty()) contest.outcome = {Disposition::not_supported, "it has no tokens, so no kernel runs"};
    } catch (const Error& error) {
      if (!is_no_match(error)) throw;
      contest.outcome = {Disposition::not_supported, error.what()};
    }
    if (!contest.outcome.good()) return contest;
    if (limit_ != 0 && std::ssize(found) > limit_) found.resize(static_cast<std::size_t>(limit_));
    for (const SuiteRow* row : rows) {
      std::vector<Entrant>& entrants = contest.entrants.emplace_back();
      for (const Candidate& candidate : found) {
        entrants.push_back({target_.forced_run(row->workload, choice_, candidate), candidate.estimate});
      }
      enter_saved_winner(row->workload, entrants);
    }
    return contest;
  }

  /// It competes whatever the flags select, so that only a faster candidate takes its place.
  void enter_saved_winner(const Workload& workload, std::vector<Entrant>& entrants) const {
    const Assembly steps = saved_.assembly_for(target_.problem(workload), gpu_, {});
    if (!steps.choice || steps.preferences == Preferences{}) return;
    const Run run = target_.forced_run(workload, {}, *steps.choice);
    auto entrant = std::ranges::find(entrants, run.label(), [](const Entrant& each) { return each.run.label(); });
    if (entrant == entrants.end()) entrant = entrants.insert(entrant, {run, steps.choice->estimate});
    entrant->saved = true;
  }

  void tune(Contest& contest) {
    if (!contest.outcome.good()) {
      for (const SuiteRow* row : contest.rows) exit_code_.count(title_of(*row), contest.outcome);
      return;
    }
    const Final final = contest.rows.size() > 1 ? Final::all : Final::fastest;
    bool finished = true;
    for (std::size_t index = 0; index < contest.rows.size(); ++index) {
      finished = race(*contest.rows[index], contest.entrants[index], final) && finished;
    }
    const std::optional<Victory> victory = finished ? overall_winner(contest.entrants) : std::nullopt;
    if (!victory) return;
    for (std::size_t index = 0; index < contest.rows.size(); ++index) {
      report(title_of(*contest.rows[index]), contest.entrants[index], victory->entrant);
    }
    keep(contest.entrants.front()[victory->entrant], victory->microseconds);
  }

  /// Returns whether the row got to its end.
  bool race(const SuiteRow& row, std::vector<Entrant>& entrants, Final final) {
    const std::string name = title_of(row);
    const Outcome outcome = attempt(*machine_, name, [&] {
      run_tournament(*machine_, row.workload, name, entrants, rules_, final);
      return std::nullopt;
    });
    exit_code_.count(name, outcome);
    if (!outcome.good()) return false;
    const Cells cells = workload_cells(row.workload) | suite_cells(row);
    for (const Entrant& entrant : entrants) {
      log_->write(cells | entrant_cells(entrant, &entrant == &entrants.front()), entrant.outcome.is_result());
      exit_code_.count(fmt::format("{}: {}", name, entrant.run.label()), entrant.outcome);
    }
    return true;
  }

  void report(const std::string& name, const std::vector<Entrant>& entrants, std::size_t place) {
    const Entrant& winner = entrants[place];
    const double best = winner.final_microseconds.value_or(0);
    const double pick = entrants.front().final_microseconds.value_or(NAN);
    say("{:<{}} {:>5} {:>9.2f} {:>9.2f} {:>9.3f} {}{}", name, name_width(), entrants.size(), pick, best, pick / best,
        winner.run.label(), winner.saved ? " (as saved)" : "");
    if (std::isfinite(pick / best)) losses_.emplace_back(pick / best, name);
  }

  void keep(const Entrant& winner, double microseconds) {
    ++winners_;
    if (const Problem& problem = winner.run.assembly->problem; !winner.saved) {
      unsaved_.push_back(
          {&gpu_, problem, winner.run.kernel(), winner.run.schedule(), microseconds, saved_.entry(problem, gpu_)});
    }
    // An interrupted run keeps nearly all that it found, and a large file is not rewritten for every row.
    if (std::chrono::steady_clock::now() - last_save_ > std::chrono::seconds(5)) save();
  }

  void save() {
    save_winners(path_, unsaved_);
    unsaved_.clear();
    last_save_ = std::chrono::steady_clock::now();
  }

  void print_summary() const {
    if (winners_ == 0) return say("No row has a winner, so nothing was added to {}.", path_);
    say("Saved {} winner{} in {}; the library reads it when {} names it.", winners_, winners_ == 1 ? "" : "s", path_,
        kTuningFileVariable);
    if (losses_.empty()) return;
    const double sum = std::accumulate(losses_.begin(), losses_.end(), 0.0,
                                       [](double total, const auto& loss) { return total + loss.first; });
    const auto& [worst, name] = *std::max_element(losses_.begin(), losses_.end());
    say("Pick's time / best time over {} rows: mean {:.3f}, worst {:.3f} ({})", losses_.size(),
        sum / static_cast<double>(losses_.size()), worst, name);
  }

  Choice choice_;
  std::vector<SuiteRow> suite_;
  Target target_;
  const Gpu& gpu_;
  std::unique_ptr<Machine> machine_;
  i64 limit_;  // of candidates a row; 0 for none
  TournamentRules rules_;
  std::string path_;
  Tuning saved_;  // as the file was at the start
  std::optional<CsvWriter> log_;
  Precompiler precompiler_;
  ExitCode exit_code_;
  std::vector<Winner> unsaved_;
  std::size_t winners_ = 0;
  std::chrono::steady_clock::time_point last_save_;
  std::vector<std::pair<double, std::string>> losses_;  // pick's time / best time, and the row's name
};

}  // namespace

int tune_command(const Flags& flags) { return Tuner(flags).run(); }

}  // namespace raddle::detail::cli
