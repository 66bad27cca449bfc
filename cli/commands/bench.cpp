#include <algorithm>
#include <span>

#include "cli/commands/bench_page.hpp"
#include "cli/commands/bench_report.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/report.hpp"
#include "cli/commands/target.hpp"
#include "cli/commands/unused_flags.hpp"
#include "cli/input/suite.hpp"
#include "cli/measure/cublaslt.hpp"
#include "cli/measure/foreign_kernel.hpp"
#include "cli/measure/timing.hpp"
#include "cli/output/progress.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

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
      : choice_(parse_choice(flags.choice)),
        suite_(read_suite(flags.suite, flags.problem)),
        target_(Target::for_running(flags.device, choice_.narrows())),
        machine_(target_.make_machine()),
        window_(parse_window(flags.window_ms, default_window(*machine_))),
        foreign_(*machine_, parse_boolean("--back-to-back", flags.back_to_back, false)) {}

  int run(const Flags& flags) {
    report_unused_flags(flags, target_.device());
    check_outputs({{"--output", flags.output}, {"--report", flags.report}}, {{"suite", flags.suite.path}});
    static_cast<void>(target_.problem(suite_.front().workload));
    CsvWriter output("--output", flags.output, columns({suite_.front()}));
    const bool grouped = suite_.front().workload.grouped();
    describe_method();
    if (!grouped) open_baseline();

    ExitCode exit_code;
    std::vector<BenchRow> rows;
    print_heading(grouped, target_.device());
    Progress progress(suite_.size(), "rows");
    for (std::size_t index = 0; index < suite_.size(); ++index) {
      if (index == rows.size()) plan_batch(rows);
      BenchRow& row = rows[index];
      std::string what = title_of(row.suite);
      if (row.outcome.good()) {
        what += ": " + row.run.label();
        row.outcome = attempt(*machine_, what, [&] { return measure(row); });
      }
      output.write(columns(row), row.outcome.is_result());
      print_row(row);
      exit_code.count(what, row.outcome);
      progress.advance();
    }
    const auto tuned = std::count_if(rows.begin(), rows.end(), [](const BenchRow& row) { return row.run.is_tuned(); });
    if (tuned > 0) note("Tuned: {} of {} rows follow the file that {} names.", tuned, rows.size(), kTuningFileVariable);
    if (baseline_) print_ratios(rows);
    if (grouped) print_rates(rows);
    if (!flags.report.empty()) write_page(flags, rows);
    return exit_code.value();
  }

 private:
  /// Says it, and keeps it for the page.
  template <class... Values>
  void note(fmt::format_string<Values...> format, Values&&... values) {
    say_line(notes_.emplace_back(fmt::format(format, std::forward<Values>(values)...)));
  }

  [[nodiscard]] Record columns(const BenchRow& row) const {
    Record record = bench_columns(row, target_.device());
    record.emplace_back("window_ms", window_ > 0 ? number_cell(window_ / 1000) : "");
    record.emplace_back("foreign_us", number_cell(foreign_.microseconds()));
    add_packing_columns(record, row.suite.workload);
    add_batch_and_bias_columns(record, row.suite.workload);
    return record;
  }

  void describe_method() {
    if (const std::optional<double> microseconds = foreign_.microseconds()) {
      note("Windows of {} ms. Each call follows a foreign kernel, whose own {:.2f} us is subtracted.", window_ / 1000,
           *microseconds);
    } else if (machine_->is_gpu()) {
      note("Windows of {} ms. Calls run back to back.", window_ / 1000);
    }
  }

  void write_page(const Flags& flags, const std::vector<BenchRow>& rows) const {
    // The page is passed around, so it names no folder.
    const std::string suite = flags.suite.path.substr(flags.suite.path.rfind('/') + 1);
    const Workload& types = suite_.front().workload;
    BenchSetting setting{fmt::format("{}, {}", suite, input_type_text(types)), notes_, {}};
    if (types.fp8.recipe) setting.suite += fmt::format(", {} scales", recipe_text(types));
    if (types.fp8.sums_whole_k()) setting.suite += ", fast accumulation";
    if (machine_->is_gpu()) setting.bandwidth = target_.gpu()->dram_bytes_per_second;
    const bool any_result = std::ranges::any_of(rows, [](const BenchRow& row) { return row.outcome.is_result(); });
    OutputFile("--report", flags.report).write(bench_page(rows, setting), any_result);
  }

  /// Appends the suite's next rows, and builds their kernels.
  void plan_batch(std::vector<BenchRow>& rows) {
    const std::size_t count = std::min(kRowsInABatch, suite_.size() - rows.size());
    for (const SuiteRow& suite_row : std::span(suite_).subspan(rows.size(), count)) {
      BenchRow& row = rows.emplace_back(BenchRow{suite_row});
      try {
        row.run = target_.best_run(suite_row.workload, choice_);
        target_.add_kernels(precompiler_, row.run);
      } catch (const Error& error) {
        if (!is_no_match(error)) throw;
        row.outcome = {Disposition::not_supported, error.what()};
      }
    }
    precompiler_.build();  // a kernel that does not compile fails in its own row
  }

  void open_baseline() {
    if (const Workload& types = suite_.front().workload; !CublasLt::takes_scales(types)) {
      return note("Baseline: none for --recipe={}: cuBLASLt is compared only under none and tensor.",
                  recipe_text(types));
    }
    if (!machine_->is_gpu()) return note("Baseline: none without a GPU.");
    try {
      baseline_.emplace(*machine_);
      note("Baseline: cuBLASLt {}; ratio = baseline time / our time.", baseline_->version());
      if (any_packed(suite_)) note("cuBLASLt multiplies by the packed weights' expansion, which is not timed.");
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unavailable) throw;
      note("Baseline: none, because {}", error.what());
    }
  }

  std::optional<std::string> measure(BenchRow& row) const {
    const Operands operands(*machine_, row.suite.workload, row.run.plan->workspace_bytes);
    std::vector<Recording> sides{record_window(operands, foreign_.before(operands.gemm(row.run.options)), window_)};
    if (auto mismatch = operands.verify(sides[0].replay, sides[0].sets)) return mismatch;
    if (baseline_) {
      if (auto fastest = find_baseline(*baseline_, operands, foreign_, printable(row.suite.name))) {
        fastest->fit_window(window_);
        sides.push_back(std::move(*fastest));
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
  Target target_;
  std::unique_ptr<Machine> machine_;
  double window_;
  ForeignKernel foreign_;
  std::optional<CublasLt> baseline_;
  Precompiler precompiler_;
  std::vector<std::string> notes_{target_.description()};
};

}  // namespace

int bench_command(const Flags& flags) { return Bench(flags).run(flags); }

}  // namespace raddle::detail::cli
