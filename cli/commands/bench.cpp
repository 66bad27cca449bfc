#include <algorithm>

#include "cli/commands/bench_page.hpp"
#include "cli/commands/bench_report.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/report.hpp"
#include "cli/commands/target.hpp"
#include "cli/input/suite.hpp"
#include "cli/input/text.hpp"
#include "cli/measure/cublaslt.hpp"
#include "cli/measure/timing.hpp"
#include "cli/output/progress.hpp"
#include "src/plan/small_file.hpp"
#include "src/plan/tuning.hpp"

namespace raddle::detail::cli {
namespace {

constexpr double kLoadMicroseconds = 150'000;
constexpr double kTotalMicroseconds = 400'000;
constexpr int kLeastRounds = 4;
constexpr double kSelectionMicroseconds = 60'000;  // spent on finding the fastest of cuBLASLt's picks

/// The fastest of cuBLASLt's picks that give a right result.
std::optional<Contender> find_baseline(const CublasLt& library, const Operands& operands, const std::string& name) {
  std::vector<Contender> right;
  int number = 0;
  for (const Launch& pick : library.picks(operands)) {
    const std::string what = fmt::format("{}: cuBLASLt's pick {}", name, ++number);
    Contender contender;
    const Outcome outcome = attempt(operands.machine(), what, [&] {
      contender = record_window(operands, pick, kDefaultWindowMicroseconds);
      return operands.verify(contender.replay, contender.sets, Rounding::partial_sums);
    });
    if (outcome.good()) {
      right.push_back(std::move(contender));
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
      : window_(parse_window(flags.window_ms, kDefaultWindowMicroseconds)),
        choice_(parse_choice(flags.choice)),
        suite_(read_suite(flags.suite, flags.problem)),
        target_(Target::for_running(flags.device, choice_.narrows())),
        machine_(target_.make_machine()) {}

  int run(const Flags& flags) {
    refuse_to_overwrite(flags.suite, "--output", flags.output);
    refuse_to_overwrite(flags.suite, "--report", flags.report);
    require_writable("--report", flags.report);
    if (!flags.report.empty() && (flags.report == flags.output || same_file(flags.report, flags.output))) {
      throw UsageError("--report is {}, which is the --output too", flags.report);
    }
    std::vector<BenchRow> rows = plan_rows();
    CsvWriter output("--output", flags.output, bench_columns(rows.front(), {}));
    precompiler_.build();  // a kernel that does not compile fails in its own row
    const bool grouped = suite_.front().workload.grouped();
    if (!grouped) open_baseline();
    const auto tuned = std::count_if(rows.begin(), rows.end(), [](const BenchRow& row) { return row.run.is_tuned(); });
    if (tuned > 0) note("Tuned: {} of {} rows follow the file that {} names.", tuned, rows.size(), kTuningFileVariable);

    ExitCode exit_code;
    print_heading(grouped, target_.device());
    Progress progress(rows.size(), "rows");
    for (BenchRow& row : rows) {
      std::string what = printable(row.suite.name);
      if (grouped) what += fmt::format(" {}", row.suite.pass);
      if (row.outcome.good()) {
        what += ": " + row.run.label();
        row.outcome = attempt(*machine_, what, [&] { return measure(row); });
      }
      output.write(bench_columns(row, target_.device()));
      print_row(row);
      exit_code.count(what, row.outcome);
      progress.advance();
    }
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

  void write_page(const Flags& flags, const std::vector<BenchRow>& rows) const {
    // The page is passed around, so it names no folder.
    const std::string suite = flags.suite.path.substr(flags.suite.path.rfind('/') + 1);
    const Workload& types = suite_.front().workload;
    BenchSetting setting{fmt::format("{}, {}", suite, input_type_text(types)), notes_, {}};
    if (types.fp8.recipe) setting.suite += fmt::format(", {} scales", recipe_text(types));
    if (types.fp8.sums_whole_k()) setting.suite += ", fast accumulation";
    if (machine_->is_gpu()) setting.bandwidth = target_.gpu()->dram_bytes_per_second;
    OutputFile("--report", flags.report).write(bench_page(rows, setting));
  }

  std::vector<BenchRow> plan_rows() {
    std::vector<BenchRow> rows;
    for (const SuiteRow& suite_row : suite_) {
      BenchRow& row = rows.emplace_back(BenchRow{suite_row});
      try {
        row.run = target_.best_run(suite_row.workload, choice_);
        target_.add_kernels(precompiler_, row.run);
      } catch (const Error& error) {
        if (!is_no_match(error)) throw;
        row.outcome = {Disposition::not_supported, error.what()};
      }
    }
    return rows;
  }

  void open_baseline() {
    if (const Workload& types = suite_.front().workload; !CublasLt::takes_scales(types)) {
      return note("Baseline: none for --recipe={}: cuBLASLt is compared only under none and tensor.",
                  recipe_text(types));
    }
    if (!machine_->is_gpu()) return note("Baseline: none without a GPU.");
    try {
      baseline_.emplace(*machine_);
      note("Baseline: cuBLASLt {}. Windows of {} ms; ratio = baseline time / our time.", baseline_->version(),
           window_ / 1000);
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::unavailable) throw;
      note("Baseline: none, because {}", error.what());
    }
  }

  std::optional<std::string> measure(BenchRow& row) const {
    const Operands operands(*machine_, row.suite.workload, row.run.steps->workspace_bytes);
    std::vector<Contender> sides{record_window(operands, operands.gemm(row.run.options), window_)};
    if (auto mismatch = operands.verify(sides[0].replay, sides[0].sets)) return mismatch;
    if (baseline_) {
      if (auto fastest = find_baseline(*baseline_, operands, printable(row.suite.name))) {
        fastest->fit_window(window_);
        sides.push_back(std::move(*fastest));
      }
    }
    const int rounds = machine_->is_gpu() ? rounds_lasting(sides, kTotalMicroseconds, kLeastRounds) : 1;
    const std::vector<double> times = interleave(*machine_, sides, rounds, kLoadMicroseconds);
    row.microseconds = times[0];
    if (times.size() > 1) row.baseline_microseconds = times[1];
    return std::nullopt;
  }

  double window_;
  Choice choice_;
  std::vector<SuiteRow> suite_;
  Target target_;
  std::unique_ptr<Machine> machine_;
  std::optional<CublasLt> baseline_;
  Precompiler precompiler_;
  std::vector<std::string> notes_{target_.description()};
};

}  // namespace

int bench_command(const Flags& flags) { return Bench(flags).run(flags); }

}  // namespace raddle::detail::cli
