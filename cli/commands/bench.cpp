#include <deque>

#include "cli/commands/bench_report.hpp"
#include "cli/commands/commands.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kLoadMicroseconds = 150'000;
constexpr double kTotalMicroseconds = 400'000;
constexpr int kLeastRounds = 4;
constexpr std::size_t kRowsInABatch = 256;         // planned and compiled together
constexpr double kSelectionMicroseconds = 60'000;  // spent on finding the fastest of cuBLASLt's picks

class Bench : SuiteRun {
 public:
  explicit Bench(const Flags& given) : SuiteRun(given, kDefaultWindowMicroseconds) {}

  int run() {
    check_outputs({{"--output", flags["--output"]}, {"--report", flags["--report"]}}, {{"suite", flags["suite"]}});
    CsvWriter output(flags["--output"], bench_columns(types));
    if (race.foreign_microseconds > 0) {
      note("Windows of {} ms. Each call follows a foreign kernel, whose own {:.2f} us is subtracted.", window / 1000,
           race.foreign_microseconds);
    } else if (race.machine.is_gpu()) {
      note("Windows of {} ms. Calls run back to back.", window / 1000);
    }
    if (has_baseline(types)) open_baseline();
    Progress progress(suite.size(), "rows");
    for_each_batch(suite, kRowsInABatch, [&](std::span<const SuiteRow> batch) {
      for (BenchRow& row : plan(batch)) {
        const std::string what = row.suite.title() + (row.outcome.good() ? ": " + row.run.label() : "");
        if (row.outcome.good()) row.outcome = attempt(race.machine, what, [&] { return measure(row); });
        if (row.outcome.good() && !has_reference(types, target.device)) row.outcome = {Disposition::not_verified};
        const Cells method{{"window_ms", window > 0 ? window / 1000 : NAN},
                           {"foreign_us", race.foreign_microseconds},
                           {"baseline_us", row.baseline_microseconds},
                           {"ratio", row.ratio()}};
        output.write(row_cells(row.suite.workload, row.run, target.device, row.outcome, row.microseconds) |
                         row.suite.cells() | method,
                     row.outcome.is_result());
        say_row(row.fields(race.machine.is_gpu() ? "us" : "host us"), &row == rows_.data());
        exit_code.count(what, row.outcome);
        progress.advance();
      }
    });
    const auto tuned = std::ranges::count_if(rows_, &Run::is_tuned, &BenchRow::run);
    if (tuned > 0)
      note("Tuned: {} of {} rows follow the file that {} names.", tuned, rows_.size(), kTuningFileVariable);
    if (const bool compared = has_cublas_ || types.is_move(); compared || !has_baseline(types)) {
      say("");
      for (const BenchClass& rows : by_class_and_pass(rows_))
        say_row(summary_of(rows, compared), rows[0] == rows_.data());
    }
    if (flags.has("--report")) write_page();
    return exit_code.value;
  }

 private:
  /// Says it, and keeps it for the page.
  template <class... Values>
  void note(fmt::format_string<Values...> format, Values&&... values) {
    say_line(notes_.emplace_back(fmt::format(format, std::forward<Values>(values)...)));
  }

  void write_page() const {
    // The page is passed around, so it names no folder.
    std::string title = fmt::format("raddle bench: {}, {}", split(flags["suite"], '/').back(), input_type_text(types));
    if (!types.is_gemm()) title += ", " + operation_text(types);
    if (types.fp8.recipe) title += fmt::format(", {} scales", recipe_text(types));
    if (types.fp8.sums_whole_k()) title += ", fast accumulation";
    const std::string page =
        bench_page(rows_, title, notes_, race.machine.is_gpu() ? target.gpu->dram_bytes_per_second : 0);
    OutputFile(flags["--report"]).write(page, std::ranges::any_of(rows_, &Outcome::is_result, &BenchRow::outcome));
  }

  /// Appends the rows, and builds their kernels. One that does not compile fails in its own row.
  std::span<BenchRow> plan(std::span<const SuiteRow> batch) {
    std::vector<Run> runs;
    for (const SuiteRow& suite_row : batch) {
      try {
        rows_.push_back({suite_row, runs.emplace_back(target.best_run(suite_row.workload, choice))});
      } catch (const Error& error) {
        if (error.kind() != Error::Kind::no_kernel) throw;
        rows_.push_back({suite_row, {}, Outcome::of(error)});
      }
    }
    target.build(runs);
    return std::span(rows_).last(batch.size());
  }

  void open_baseline() {
    if (types.is_move()) return note("Baseline: a plain copy of the source; ratio = baseline time / our time.");
    if (types.fp8.recipe.value_or(Recipe::tensor) != Recipe::tensor) {
      return note("Baseline: none for --recipe={}: cuBLASLt is compared only under none and tensor.",
                  recipe_text(types));
    }
    if (!race.machine.is_gpu()) return note("Baseline: none without a GPU.");
    try {
      note("Baseline: cuBLASLt {}; ratio = baseline time / our time.", cublaslt_version());
    } catch (const Error& error) {
      return note("Baseline: none, because {}", error.what());
    }
    has_cublas_ = true;
    if (std::ranges::none_of(suite, [](const SuiteRow& row) { return row.workload.packing.has_value(); })) return;
    note("cuBLASLt multiplies by the packed weights' expansion, which is not timed.");
  }

  /// Adds the fastest of cuBLASLt's picks that give a right result.
  void add_baseline(std::vector<Recording>& sides, const Operands& operands, const std::string& name) const {
    std::vector<Recording> right;
    for (int number = 0; const Launch& pick : cublaslt_picks(operands)) {
      const std::string what = fmt::format("{}: cuBLASLt's pick {}", name, ++number);
      const Outcome outcome = enter(right, operands, what, Rounding::partial_sums, [&] {
        return record_window(operands, race.after_foreign(pick), kDefaultWindowMicroseconds);
      });
      if (!outcome.good()) complain("{} is left out: {}", what, outcome.reason);
    }
    if (right.empty()) return complain("{}: cuBLASLt has no way to run this, so there is no baseline", name);
    const std::vector<double> times = race.times(right, rounds_lasting(right, kSelectionMicroseconds, 2), 0);
    sides.emplace_back(right.begin()[std::ranges::min_element(times) - times.begin()]).fit_window(window);
  }

  Verdict measure(BenchRow& row) const {
    std::deque<Operands> operands;
    std::vector<Recording> sides;
    const auto add_side = [&](const Workload& workload, const Run& run) {
      const Operands& own = operands.emplace_back(race.machine, workload, run.workspace_bytes);
      const Recording& side =
          sides.emplace_back(record_window(own, race.after_foreign(own.launch(run.options)), window));
      return own.verify(side.replay, side.sets);
    };
    if (Verdict mismatch = add_side(row.suite.workload, row.run)) return mismatch;
    if (types.is_move()) {
      const Workload copy = plain_copy(row.suite.workload);
      if (Verdict mismatch = add_side(copy, target.best_run(copy, choice))) return mismatch;
    }
    if (has_cublas_) add_baseline(sides, operands[0], row.suite.title());
    const auto times = race.times(sides, rounds_lasting(sides, kTotalMicroseconds, kLeastRounds), kLoadMicroseconds);
    row.microseconds = times[0];
    if (times.size() > 1) row.baseline_microseconds = times[1];
    return std::nullopt;
  }

  std::vector<BenchRow> rows_;
  bool has_cublas_ = false;
  std::vector<std::string> notes_{target.description};
};

}  // namespace

int bench_command(const Flags& flags) { return Bench(flags).run(); }

}  // namespace raddle::detail::cli
