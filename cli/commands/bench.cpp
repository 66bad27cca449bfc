#include "cli/commands/bench_report.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/settings.hpp"
#include "cli/measure/call_operands.hpp"
#include "cli/measure/cublaslt.hpp"
#include "cli/measure/foreign_kernel.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kLoadMicroseconds = 150'000;
constexpr double kTotalMicroseconds = 400'000;
constexpr int kLeastRounds = 4;
constexpr std::size_t kRowsInABatch = 256;         // planned and compiled together
constexpr double kSelectionMicroseconds = 60'000;  // spent on finding the fastest of cuBLASLt's picks

/// The fastest of cuBLASLt's picks that give a right result.
std::optional<Recording> find_baseline(const CublasLt& library, const Operands& operands, const ForeignKernel& foreign,
                                       const std::string& name) {
  std::vector<Recording> right;
  int number = 0;
  for (const Launch& pick : library.picks(operands)) {
    const std::string what = fmt::format("{}: cuBLASLt's pick {}", name, ++number);
    Recording recording;
    const Outcome outcome = attempt(operands.machine(), what, [&] {
      recording = record_window(operands, foreign.before(pick), kDefaultWindowMicroseconds);
      return operands.verify(recording.replay, recording.sets, Rounding::partial_sums);
    });
    if (outcome.good()) {
      right.push_back(std::move(recording));
    } else {
      complain(fmt::format("{} is left out: {}", what, outcome.reason));
    }
  }
  if (right.empty()) {
    complain(fmt::format("{}: cuBLASLt has no way to run this, so there is no baseline", name));
    return std::nullopt;
  }
  const std::vector<double> times =
      interleave(operands.machine(), right, rounds_lasting(right, kSelectionMicroseconds, 2), 0);
  return right[static_cast<std::size_t>(std::min_element(times.begin(), times.end()) - times.begin())];
}

class Bench {
 public:
  explicit Bench(const Flags& flags)
      : choice_(parse_choice(flags)),
        suite_(read_suite(flags)),
        types_(suite_.front().workload),
        target_(Target::for_running(flags, choice_.narrows())),
        machine_(target_.make_machine()),
        window_(parse_window(flags, default_window(*machine_))),
        foreign_(*machine_, flags.boolean("--back-to-back")) {}

  int run(const Flags& flags) {
    report_unused_flags(flags, target_.device());
    const NamedFile csv{"--output", flags["--output"]};
    const NamedFile page{"--report", flags["--report"]};
    check_outputs({csv, page}, {{"suite", flags["suite"]}});
    target_.check(types_);
    CsvWriter output(csv, bench_columns(types_));
    describe_method();
    if (has_baseline(types_)) open_baseline();

    ExitCode exit_code;
    print_heading(types_, target_.device());
    Progress progress(suite_.size(), "rows");
    for (std::size_t index = 0; index < suite_.size(); ++index) {
      if (index == rows_.size()) plan_batch();
      BenchRow& row = rows_[index];
      std::string what = title_of(row.suite);
      if (row.outcome.good()) {
        what += ": " + row.run.label();
        row.outcome = attempt(*machine_, what, [&] { return measure(row); });
      }
      if (row.outcome.good() && !has_reference(types_, target_.device())) row.outcome = {Disposition::not_verified};
      output.write(cells_of(row), row.outcome.is_result());
      print_row(row);
      exit_code.count(what, row.outcome);
      progress.advance();
    }
    const auto tuned = std::ranges::count_if(rows_, &Run::is_tuned, &BenchRow::run);
    if (tuned > 0)
      note("Tuned: {} of {} rows follow the file that {} names.", tuned, rows_.size(), kTuningFileVariable);
    if (cublas_ || types_.is_move()) print_ratios(rows_);
    if (!has_baseline(types_)) print_rates(rows_);
    if (!page.path.empty()) write_page(page, flags["suite"]);
    return exit_code.value();
  }

 private:
  /// Says it, and keeps it for the page.
  template <class... Values>
  void note(fmt::format_string<Values...> format, Values&&... values) {
    say_line(notes_.emplace_back(fmt::format(format, std::forward<Values>(values)...)));
  }

  [[nodiscard]] Cells cells_of(const BenchRow& row) const {
    const Workload& workload = row.suite.workload;
    return workload_cells(workload) | suite_cells(row.suite) | run_cells(row.run) |
           result_cells(workload, target_.device(), row.outcome, row.microseconds) |
           Cells{{"baseline_us", row.baseline_microseconds},
                 {"ratio", row.ratio()},
                 {"window_ms", window_ > 0 ? window_ / 1000 : NAN},
                 {"foreign_us", foreign_.microseconds()}};
  }

  void describe_method() {
    if (const std::optional<double> microseconds = foreign_.microseconds()) {
      note("Windows of {} ms. Each call follows a foreign kernel, whose own {:.2f} us is subtracted.", window_ / 1000,
           *microseconds);
    } else if (machine_->is_gpu()) {
      note("Windows of {} ms. Calls run back to back.", window_ / 1000);
    }
  }

  void write_page(const NamedFile& page, const std::string& suite) const {
    // The page is passed around, so it names no folder.
    BenchSetting setting{
        fmt::format("{}, {}", suite.substr(suite.rfind('/') + 1), input_type_text(types_)), notes_, {}};
    if (!types_.is_gemm()) setting.suite += ", " + operation_text(types_);
    if (types_.fp8.recipe) setting.suite += fmt::format(", {} scales", recipe_text(types_));
    if (types_.fp8.sums_whole_k()) setting.suite += ", fast accumulation";
    if (machine_->is_gpu()) setting.bandwidth = target_.gpu()->dram_bytes_per_second;
    OutputFile(page).write(bench_page(rows_, setting),
                           std::ranges::any_of(rows_, &Outcome::is_result, &BenchRow::outcome));
  }

  /// Appends the suite's next rows, and builds their kernels.
  void plan_batch() {
    const std::size_t count = std::min(kRowsInABatch, suite_.size() - rows_.size());
    for (const SuiteRow& suite_row : std::span(suite_).subspan(rows_.size(), count)) {
      BenchRow& row = rows_.emplace_back(BenchRow{suite_row});
      try {
        row.run = target_.best_run(suite_row.workload, choice_);
        target_.add_kernels(precompiler_, row.run.plans);
      } catch (const Error& error) {
        if (!is_no_match(error)) throw;
        row.outcome = outcome_of(error);
      }
    }
    precompiler_.build();  // a kernel that does not compile fails in its own row
  }

  void open_baseline() {
    if (types_.is_move()) return note("Baseline: a plain copy of the source; ratio = baseline time / our time.");
    if (!CublasLt::takes_scales(types_)) {
      return note("Baseline: none for --recipe={}: cuBLASLt is compared only under none and tensor.",
                  recipe_text(types_));
    }
    if (!machine_->is_gpu()) return note("Baseline: none without a GPU.");
    try {
      note("Baseline: cuBLASLt {}; ratio = baseline time / our time.", cublas_.emplace(*machine_).version());
      if (std::ranges::none_of(suite_, [](const SuiteRow& row) { return row.workload.packing.has_value(); })) return;
      note("cuBLASLt multiplies by the packed weights' expansion, which is not timed.");
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unavailable) throw;
      note("Baseline: none, because {}", error.what());
    }
  }

  Verdict measure(BenchRow& row) const {
    std::vector<std::unique_ptr<Sets>> operands;
    std::vector<Recording> sides;
    const auto add_side = [&](const Workload& workload, const Run& run) {
      const Sets& sets = *operands.emplace_back(make_operands(*machine_, workload, run.workspace_bytes()));
      const Recording& side =
          sides.emplace_back(record_window(sets, foreign_.before(sets.launch(run.options)), window_));
      return sets.verify(side.replay, side.sets);
    };
    if (Verdict mismatch = add_side(row.suite.workload, row.run)) return mismatch;
    if (types_.is_move()) {
      const Workload copy = plain_copy(row.suite.workload);
      if (Verdict mismatch = add_side(copy, target_.best_run(copy, choice_))) return mismatch;
    } else if (cublas_) {
      const auto& gemm = dynamic_cast<const Operands&>(*operands[0]);
      if (auto fastest = find_baseline(*cublas_, gemm, foreign_, printable(row.suite.name))) {
        sides.emplace_back(std::move(*fastest)).fit_window(window_);
      }
    }
    const int rounds = machine_->is_gpu() ? rounds_lasting(sides, kTotalMicroseconds, kLeastRounds) : 1;
    const std::vector<double> times = interleave(*machine_, sides, rounds, kLoadMicroseconds);
    row.microseconds = foreign_.subtracted_from(times[0]);
    if (times.size() > 1) row.baseline_microseconds = foreign_.subtracted_from(times[1]);
    return std::nullopt;
  }

  Choice choice_;
  std::vector<SuiteRow> suite_;
  const Workload& types_;  // the first row's
  std::vector<BenchRow> rows_;
  Target target_;
  std::unique_ptr<Machine> machine_;
  double window_;
  ForeignKernel foreign_;
  std::optional<CublasLt> cublas_;
  Precompiler precompiler_;
  std::vector<std::string> notes_{target_.description()};
};

}  // namespace

int bench_command(const Flags& flags) { return Bench(flags).run(flags); }

}  // namespace raddle::detail::cli
