#include "cli/commands/commands.hpp"
#include "cli/commands/tournament.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kFirstWindowMicroseconds = 500;
constexpr int kDefaultCandidates = 32;
constexpr int kDefaultCandidatesOnSim = 3;
constexpr std::size_t kFinalists = 4;
constexpr std::size_t kContestsInABatch = 64;  // planned and compiled together, and held in memory

/// The rows that compete for one entry of the tuning file.
struct Contest {
  std::vector<const SuiteRow*> rows;
  std::vector<std::vector<Entrant>> entrants{};                  // for each row, the same candidates in the same order
  std::string obstacle = "it has no tokens, so no kernel runs";  // why there are none
};

class Tuner : SuiteRun {
 public:
  explicit Tuner(const Flags& given) : SuiteRun(given, kFirstWindowMicroseconds) {
    if (path_.empty()) path_ = kDefaultTuningFile;
    refuse_if(same_file(path_, flags["suite"]), "the tuning file leads to {}, which is the suite itself", path_);
    check_outputs({{"--log", flags["--log"]}}, {{"suite", flags["suite"]}, {"tuning file", path_}});
    saved_.emplace(path_, [](const std::string&) {});  // a missing file is no fault here
    save();                                            // finds a file that cannot be used before any time is spent
    log_.emplace(flags["--log"], log_columns(types));
  }

  int run() {
    try {
      Progress progress(suite.size(), "rows");
      for_each_batch(contests(), kContestsInABatch, [&](std::span<Contest> batch) {
        run_in_parallel(batch.size(), [&](std::size_t index) { plan(batch[index]); });
        build(batch);
        for (Contest& contest : batch) {
          tune(contest);
          progress.advance(std::exchange(contest, {}).rows.size());
        }
      });
    } catch (const std::exception&) {
      save();
      throw;
    }
    save();
    if (winners_ == 0) say("No row has a winner, so nothing was added to {}.", path_);
    if (winners_ > 0)
      say("Saved {} in {}; the library reads it when {} names it.", counted(winners_, "winner"), path_,
          kTuningFileVariable);
    if (losses_.empty()) return exit_code.value;
    double mean = 0;
    for (const auto& [loss, name] : losses_) mean += loss / static_cast<double>(losses_.size());
    const auto [worst, name] = std::ranges::max(losses_);
    say("Pick's time / best time over {} rows: mean {:.3f}, worst {:.3f} ({})", losses_.size(), mean, worst, name);
    return exit_code.value;
  }

 private:
  /// The library cannot see the sizes of groups, so rows that differ only in those need one winner between them.
  [[nodiscard]] std::vector<Contest> contests() const {
    std::vector<Contest> all;
    std::map<std::string, std::size_t> places;
    for (const SuiteRow& row : suite) {
      std::size_t place = all.size();
      if (types.grouped())
        place = places.emplace(tuning_key(problem_of(row.workload, &gpu_), gpu_), place).first->second;
      (place == all.size() ? all.emplace_back() : all[place]).rows.push_back(&row);
    }
    return all;
  }

  void plan(Contest& contest) const {
    std::vector<Candidate> found;
    try {
      found = target.matching(contest.rows.front()->workload, choice);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::no_kernel) throw;
      contest.obstacle = error.what();
    }
    if (found.empty()) return;
    if (limit_ != 0 && std::ssize(found) > limit_) found.resize(static_cast<std::size_t>(limit_));
    for (const SuiteRow* row : contest.rows) {
      std::vector<Entrant>& entrants = contest.entrants.emplace_back();
      for (const Candidate& each : found)
        entrants.push_back({target.forced_run(row->workload, choice, each), each.estimate});
      // A saved winner competes whatever the flags select, so that only a faster candidate takes its place.
      const Assembly saved = saved_->assembly_for(problem_of(row->workload, &gpu_), gpu_, {});
      if (!saved.choice || saved.preferences == Preferences{}) continue;
      const Run run = target.forced_run(row->workload, {}, *saved.choice);
      auto entrant = std::ranges::find(entrants, run.label(), [](const Entrant& each) { return each.run.label(); });
      if (entrant == entrants.end()) entrant = entrants.insert(entrant, {run, saved.choice->estimate});
      entrant->saved = true;
    }
  }

  void build(std::span<const Contest> batch) const {
    std::vector<Run> runs;
    for (const Contest& contest : batch) {
      for (const auto& entrants : contest.entrants)
        std::ranges::transform(entrants, std::back_inserter(runs), &Entrant::run);
    }
    if (const auto failure = target.build(runs)) throw Error(Error::Kind::failed, *failure);
  }

  void tune(Contest& contest) {
    auto& [rows, entrants, obstacle] = contest;
    if (entrants.empty()) {
      for (const SuiteRow* row : rows) exit_code.count(row->title(), {Disposition::not_supported, obstacle});
      return;
    }
    for (std::size_t index = 0; index < rows.size(); ++index) {
      hold_tournament(*rows[index], entrants[index], rows.size() > 1 ? SIZE_MAX : kFinalists);
    }
    const auto [place, microseconds] = overall_winner(entrants);
    if (std::isinf(microseconds)) return;
    for (std::size_t index = 0; index < rows.size(); ++index)
      report(rows[index]->title(), entrants[index], place, winners_ == 0 && index == 0);
    ++winners_;
    const Entrant& winner = entrants.front()[place];
    if (const Problem& problem = winner.run.assembly->problem; !winner.saved) {
      unsaved_.push_back(
          {&gpu_, problem, winner.run.kernel, winner.run.schedule, microseconds, saved_->entry(problem, gpu_)});
    }
    // An interrupted run keeps nearly all that it found, and a large file is not rewritten for every row.
    if (seconds_since(last_save_) > 5) save();
  }

  void hold_tournament(const SuiteRow& row, std::vector<Entrant>& entrants, std::size_t finalists) {
    const Outcome outcome = attempt(race.machine, row.title(), [&] {
      run_tournament(*this, row, entrants, finalists);
      return std::nullopt;
    });
    exit_code.count(row.title(), outcome);
    if (!outcome.good()) return;
    for (const Entrant& entrant : entrants) {
      const Cells own{{"predicted_us", entrant.estimate.microseconds},
                      {"predicted_dram_bytes", rounded(entrant.estimate.dram_bytes, 0)},
                      {"predicted_l2_bytes", rounded(entrant.estimate.l2_bytes, 0)},
                      {"first_us", entrant.first_microseconds},
                      {"final_us", entrant.final_microseconds},
                      {"pick", &entrant == entrants.data() ? 1 : 0}};
      log_->write(row_cells(row.workload, entrant.run, target.device, entrant.outcome, NAN) | row.cells() | own,
                  entrant.outcome.is_result());
      exit_code.count(row.title() + ": " + entrant.run.label(), entrant.outcome);
    }
  }

  void report(const std::string& name, const std::vector<Entrant>& entrants, std::size_t place, bool is_first) {
    const double best = entrants[place].final_microseconds;
    const double pick = entrants.front().final_microseconds;
    say_row({{"name", types.grouped() ? -42 : -22, name},
             {"tried", 5, Text(entrants.size()).text},
             {"pick us", 9, rounded(pick, 2)},
             {"best us", 9, rounded(best, 2)},
             {"pick/best", 9, rounded(pick / best, 3)},
             {"winner split/slices raster/group", -1,
              entrants[place].run.label() + (entrants[place].saved ? " (as saved)" : "")}},
            is_first);
    if (std::isfinite(pick / best)) losses_.emplace_back(pick / best, name);
  }

  void save() {
    save_winners(path_, unsaved_);
    unsaved_.clear();
    last_save_ = std::chrono::steady_clock::now();
  }

  const Gpu& gpu_ = target.require_gpu("tune");
  i64 limit_ = flags.integer("--candidates", race.machine.is_gpu() ? kDefaultCandidates : kDefaultCandidatesOnSim);
  std::string path_ = flags.has("--output") ? flags["--output"] : environment(kTuningFileVariable);
  std::optional<Tuning> saved_;  // as the file was at the start
  std::optional<CsvWriter> log_;
  std::vector<Winner> unsaved_;
  i64 winners_ = 0;
  std::chrono::steady_clock::time_point last_save_;
  std::vector<std::pair<double, std::string>> losses_;  // pick's time / best time, and the row's name
};

}  // namespace

int tune_command(const Flags& flags) { return Tuner(flags).run(); }

}  // namespace raddle::detail::cli
