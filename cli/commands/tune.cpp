#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "cli/commands/commands.hpp"
#include "cli/commands/tournament.hpp"
#include "cli/input/suite.hpp"
#include "cli/measure/timing.hpp"
#include "cli/output/progress.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kFirstWindowMicroseconds = 500;
constexpr int kDefaultCandidates = 32;
constexpr int kDefaultCandidatesOnSim = 3;
constexpr std::size_t kRowsTunedTogether = 64;  // planned and compiled together, and held in memory

struct TuneRow {
  const SuiteRow* suite = nullptr;
  std::vector<Entrant> entrants;
  Outcome outcome;
};

Record log_columns(const SuiteRow& row, const Entrant& entrant, bool pick) {
  Record record = suite_columns(row);
  const Run& run = entrant.run;
  add_choice_columns(record, run.options.kernel, run.options.schedule);
  record.insert(record.end(), {{"predicted_us", number_cell(entrant.estimate.microseconds)},
                               {"predicted_dram_bytes", fmt::format("{:.0f}", entrant.estimate.dram_bytes)},
                               {"predicted_l2_bytes", fmt::format("{:.0f}", entrant.estimate.l2_bytes)},
                               {"first_us", number_cell(entrant.first_microseconds)},
                               {"final_us", number_cell(entrant.final_microseconds)},
                               {"pick", pick ? "1" : "0"},
                               {"disposition", disposition_name(entrant.outcome.disposition)},
                               {"dtype", input_type_text(row.workload)}});
  add_mode_columns(record, row.workload);
  add_packing_columns(record, row.workload);
  return record;
}

std::string tuning_path(const Flags& flags) {
  if (!flags.output.empty()) return flags.output;
  const std::string named = environment(kTuningFileVariable);
  return named.empty() ? kDefaultTuningFile : named;
}

std::vector<SuiteRow> read_dense_suite(const Flags& flags) {
  std::vector<SuiteRow> rows = read_suite(flags.suite, flags.problem);
  if (rows.front().workload.grouped()) {
    throw UsageError("{} is a grouped suite (it has a group_sizes column), but tune takes only dense ones",
                     flags.suite.path);
  }
  return rows;
}

class Tuner {
 public:
  explicit Tuner(const Flags& flags)
      : choice_(parse_choice(flags.choice)),
        suite_(read_dense_suite(flags)),
        target_(Target::for_running(flags.device, choice_.narrows())),
        gpu_(target_.require_gpu("tune")),
        machine_(target_.make_machine()),
        limit_(static_cast<std::size_t>(parse_integer(
            "--candidates", flags.candidates, 0, machine_->is_gpu() ? kDefaultCandidates : kDefaultCandidatesOnSim))),
        rules_{parse_window(flags.window_ms, default_window(*machine_, kFirstWindowMicroseconds)),
               parse_boolean("--print-kernel-before-running", flags.print_kernel_before_running, false),
               {*machine_, parse_boolean("--back-to-back", flags.back_to_back, false)}},
        path_(tuning_path(flags)),
        // A missing file is no fault here, and save() refuses one that cannot be used.
        saved_(path_, [](const std::string&) {}) {
    const NamedFile suite{"suite", flags.suite.path};
    refuse_to_overwrite({"the tuning file", path_}, {suite});
    check_outputs({{"--log", flags.log}}, {suite, {"tuning file", path_}});
    static_cast<void>(target_.problem(suite_.front().workload));
    save();  // finds a file that cannot be used before any time is spent
    log_.emplace("--log", flags.log, log_columns({}, {}, false));
  }

  int run() {
    say("{:<22} {:>5} {:>9} {:>9} {:>9} winner split/slices raster/group", "name", "tried", "pick us", "best us",
        "pick/best");
    try {
      Progress progress(suite_.size(), "rows");
      for (std::size_t first = 0; first < suite_.size(); first += kRowsTunedTogether) {
        for (TuneRow& row : prepare(first, std::min(kRowsTunedTogether, suite_.size() - first))) {
          tune(row);
          progress.advance();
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
  std::vector<TuneRow> prepare(std::size_t first, std::size_t count) {
    std::vector<TuneRow> rows(count);
    run_in_parallel(count, [&](std::size_t index) { rows[index] = plan_row(suite_[first + index]); });
    for (const TuneRow& row : rows) {
      for (const Entrant& entrant : row.entrants) target_.add_kernels(precompiler_, entrant.run);
    }
    precompiler_.build_or_throw();
    return rows;
  }

  [[nodiscard]] TuneRow plan_row(const SuiteRow& suite_row) const {
    TuneRow row{&suite_row, {}, {}};
    std::vector<Candidate> found;
    try {
      found = target_.matching(suite_row.workload, choice_);
    } catch (const Error& error) {
      if (!is_no_match(error)) throw;
      row.outcome = {Disposition::not_supported, error.what()};
    }
    if (limit_ != 0 && found.size() > limit_) found.resize(limit_);
    for (const Candidate& candidate : found) {
      row.entrants.push_back({target_.forced_run(suite_row.workload, choice_, candidate), candidate.estimate});
    }
    if (!found.empty()) enter_saved_winner(row);
    return row;
  }

  /// It competes whatever the flags select, so that only a faster candidate takes its place.
  void enter_saved_winner(TuneRow& row) const {
    const Workload& workload = row.suite->workload;
    const Assembly steps = saved_.assembly_for(target_.problem(workload), gpu_, {});
    if (!steps.choice || steps.preferences == Preferences{}) return;
    const Run run = target_.forced_run(workload, {}, *steps.choice);
    auto entrant = std::ranges::find(row.entrants, run.label(), [](const Entrant& each) { return each.run.label(); });
    if (entrant == row.entrants.end()) entrant = row.entrants.insert(entrant, {run, steps.choice->estimate});
    entrant->saved = true;
  }

  void tune(TuneRow& row) {
    const std::string name = printable(row.suite->name);
    const Entrant* winner = nullptr;
    if (row.outcome.good()) {
      row.outcome = attempt(*machine_, name, [&] {
        winner = run_tournament(*machine_, row.suite->workload, name, row.entrants, rules_);
        return std::nullopt;
      });
    }
    exit_code_.count(name, row.outcome);
    if (!row.outcome.good()) return;
    for (const Entrant& entrant : row.entrants) {
      log_->write(log_columns(*row.suite, entrant, &entrant == &row.entrants.front()), entrant.outcome.is_result());
      exit_code_.count(fmt::format("{}: {}", name, entrant.run.label()), entrant.outcome);
    }
    if (winner != nullptr) keep(name, row, *winner);
  }

  void keep(const std::string& name, const TuneRow& row, const Entrant& winner) {
    const double best = winner.final_microseconds.value_or(0);
    const double pick = row.entrants.front().final_microseconds.value_or(NAN);
    say("{:<22} {:>5} {:>9.2f} {:>9.2f} {:>9.3f} {}{}", name, row.entrants.size(), pick, best, pick / best,
        winner.run.label(), winner.saved ? " (as saved)" : "");
    if (std::isfinite(pick / best)) losses_.emplace_back(pick / best, name);
    ++winners_;
    if (const Problem& problem = winner.run.assembly->problem; !winner.saved) {
      unsaved_.push_back(
          {&gpu_, problem, winner.run.kernel(), winner.run.schedule(), best, saved_.entry(problem, gpu_)});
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
  std::size_t limit_;  // of candidates a row; 0 for none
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
