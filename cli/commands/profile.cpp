#include <algorithm>
#include <chrono>
#include <exception>
#include <map>

#include "cli/commands/commands.hpp"
#include "cli/commands/junit.hpp"
#include "cli/commands/profile_columns.hpp"
#include "cli/commands/selection.hpp"
#include "cli/input/text.hpp"
#include "cli/output/progress.hpp"
#include "src/plan/names.hpp"
#include "src/plan/small_file.hpp"

namespace raddle::detail::cli {
namespace {

enum class Mode : unsigned char { profile, dry_run, enumerate };

Mode parse_mode(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (text.empty() || word == "profile") return Mode::profile;
  if (word == "dry_run" || word == "dry") return Mode::dry_run;
  if (word == "enumerate") return Mode::enumerate;
  throw UsageError("--mode is {}, but must be profile, dry_run or enumerate", quoted_text(text));
}

struct Settings {
  Settings(const Flags& flags, Device device)
      : verify(parse_boolean("--verification-enabled", flags.verification_enabled, true)),
        time(parse_boolean("--profiling-enabled", flags.profiling_enabled, true)),
        announce(parse_boolean("--print-kernel-before-running", flags.print_kernel_before_running, false)),
        verbose(parse_boolean("--verbose", flags.verbose, true)),
        append(parse_boolean("--append", flags.append, false)) {
    const bool gpu = device.kind == Device::Kind::cuda;
    const int host_iterations = device == Device::sim() ? 1 : 3;
    const auto count = [](const char* flag, const std::string& text, int fallback) {
      return parse_integer(flag, text, 0, fallback);
    };
    timing = {.warmup = count("--warmup-iterations", flags.warmup_iterations, gpu ? 10 : 0),
              .iterations = count("--profiling-iterations", flags.profiling_iterations, gpu ? 100 : host_iterations),
              .microseconds = 1000 * static_cast<double>(count("--profiling-duration", flags.profiling_duration, 10)),
              .least_iterations = count("--min-iterations", flags.min_iterations, gpu ? 10 : 1)};
  }

  bool verify;
  bool time;
  bool announce;
  bool verbose;
  bool append;
  TimingRules timing;
};

/// The outcome of a problem that could not be planned.
Outcome outcome_of(const Error& error) {
  if (error.kind() == Error::Kind::invalid_argument) return {Disposition::invalid_problem, error.what()};
  const bool unsupported = is_no_match(error) || error.kind() == Error::Kind::unsupported_type;
  return {unsupported ? Disposition::not_supported : Disposition::failed, error.what()};
}

std::string speed_text(const ProfileRow& row) {
  if (!row.timing) return "";
  const double microseconds = row.timing->microseconds;
  const std::string spread =
      row.timing->deviation ? fmt::format(" +-{:.1f}%", 100 * *row.timing->deviation / microseconds) : "";
  if (row.device.kind != Device::Kind::cuda)
    return fmt::format(" {:10.3f} ms host time{}", microseconds / 1000, spread);
  return fmt::format(" {:9.2f} us{:<8} {:6.1f} TFLOP/s {:5.0f} GB/s", microseconds, spread,
                     teraflops(row.workload, microseconds), gigabytes_a_second(row.workload, microseconds));
}

class Profiler {
 public:
  Profiler(const Flags& flags, const Sweep& plain)
      : problem_flags_(flags.problem),
        mode_(parse_mode(flags.mode)),
        tags_(parse_tags(flags.tags)),
        target_(mode_ == Mode::profile ? Target::for_running(flags.device, plain.narrows(), true)
                                       : Target::for_planning(flags.device)),
        settings_(flags, target_.device()),
        sweeps_(with_cutlass_kernels(plain, flags, target_)),
        machine_(mode_ == Mode::profile ? target_.make_machine() : nullptr) {
    require_a_valid_problem();
    open_files(flags);
  }

  int run() {
    std::size_t longest = 0;
    for (const Sweep& sweep : sweeps_) longest = std::max(longest, sweep.size());
    Progress progress(longest, "problems");
    for (std::size_t index = 0; index < longest; ++index) {
      for (const Sweep& sweep : sweeps_) {
        if (index < sweep.size()) profile({index + 1, sweep[index], target_.device(), sweep.choice(index)});
      }
      progress.advance();
    }
    return exit_code_.value();
  }

 private:
  /// Types that the library refuses must not cost an old output file.
  void require_a_valid_problem() const {
    std::exception_ptr refusal;
    for (const Sweep& sweep : sweeps_) {
      for (const std::size_t index : sweep.firsts_of_types()) {
        try {
          static_cast<void>(target_.problem(sweep[index]));
          return;
        } catch (const Error&) {
          if (!refusal) refusal = std::current_exception();
        }
      }
    }
    std::rethrow_exception(refusal);
  }

  void open_files(const Flags& flags) {
    const ProfileRow blank{.workload = sweeps_.front()[0], .device = {}};
    const Record header = profile_columns(blank, {}, {});
    for (const auto& tag : tags_) {
      if (std::any_of(header.begin(), header.end(), [&](const auto& column) { return column.first == tag.first; })) {
        throw UsageError("--tags has the key {}, which is already a column", quoted_text(tag.first));
      }
    }
    const std::string csv = profile_path(flags.output, blank.workload);
    const std::string junit = junit_path(flags.junit_output, blank.workload);
    for (const auto& [flag, path] : {std::pair{"--output", csv}, {"--junit-output", junit}}) {
      const bool sizes = same_file(path, flags.problem.problem_sizes_file);
      if (sizes || same_file(path, flags.choice.kernels_file)) {
        throw UsageError("{} leads to {}, which is the {} itself", flag, path,
                         sizes ? "--problem-sizes-file" : "--kernels-file");
      }
      require_writable(flag, path);
    }
    output_.emplace("--output", csv, profile_columns(blank, {}, tags_), settings_.append);
    if (!junit.empty())
      junit_.emplace("--junit-output", junit, fmt::format("raddle.{}", operation_name(blank.workload)));
  }

  void profile(ProfileRow row) {
    const Workload& workload = row.workload;
    if (settings_.verbose) {
      say("Problem {}: {}, A {}, B {}, D {}", row.problem, shape_text(workload), tensor_text(workload.a, workload.tf32),
          tensor_text(workload.b, workload.tf32), tensor_text(workload.d));
    }
    std::vector<Run> runs;
    try {
      runs = selected_runs(target_, workload, row.choice);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::unavailable) throw;
      row.outcome = outcome_of(error);
      return report(row);
    }
    build(runs);

    std::size_t workspace_bytes = 0;
    for (const Run& run : runs) workspace_bytes = std::max(workspace_bytes, run.steps->workspace_bytes);
    std::optional<Operands> operands;
    Progress progress(runs.size(), "kernels");
    for (const Run& run : runs) {
      row.run = run;
      row.timing.reset();
      const Precompiler::Built& built = built_[run.kernel()];
      row.registers = built.diagnosis.registers;
      if (!built.compiled()) {
        row.outcome = {Disposition::failed, built.diagnosis.faults.front()};
      } else if (mode_ != Mode::profile) {
        row.outcome = {Disposition::not_run};
      } else {
        if (settings_.announce) say("  running {}", run.label());
        row.outcome = attempt(*machine_, run.label(), [&] {
          if (!operands) operands.emplace(*machine_, workload, workspace_bytes, settings_.verify);
          return measure(*operands, row);
        });
        if (row.outcome.good() && !settings_.verify) row.outcome.disposition = Disposition::not_verified;
      }
      report(row);
      progress.advance();
    }
  }

  void build(const std::vector<Run>& runs) {
    if (mode_ == Mode::enumerate || target_.device().kind != Device::Kind::cuda) return;
    for (const Run& run : runs) {
      if (mode_ == Mode::profile) target_.add_kernels(precompiler_, run);
      if (const Step* step = run.multiplying_step()) precompiler_.add(step->kernel);
    }
    for (const Precompiler::Built& kernel : precompiler_.build()) built_[kernel.name] = kernel;
  }

  /// A wrong result is not timed.
  std::optional<std::string> measure(const Operands& operands, ProfileRow& row) const {
    const Launch launch = operands.gemm(row.run.options);
    const Contender contender = settings_.time ? record_window(operands, launch, kDefaultWindowMicroseconds)
                                               : Contender{.replay = [&launch] { launch(0); }, .sets = {}};
    if (settings_.verify) {
      if (auto mismatch = operands.verify(contender.replay, contender.sets)) return mismatch;
    } else {
      contender.replay();  // on sim, the first call compiles
      machine_->wait();
    }
    if (settings_.time) row.timing = time_calls(*machine_, contender, settings_.timing);
    return std::nullopt;
  }

  void report(const ProfileRow& row) {
    const Record columns = profile_columns(row, problem_flags_, tags_);
    const std::string what = row.run.steps ? row.run.label() : shape_text(row.workload);
    output_->write(columns);
    if (junit_) {
      const auto now = std::chrono::steady_clock::now();
      junit_->write(fmt::format("Problem {}: {}", row.problem, what), row.outcome,
                    std::chrono::duration<double>(now - std::exchange(last_row_, now)).count(), columns);
    }
    if (settings_.verbose) say("  {}{}  {}", disposition_name(row.outcome.disposition), speed_text(row), what);
    exit_code_.count(what, row.outcome);
  }

  ProblemFlags problem_flags_;
  Mode mode_;
  Tags tags_;
  Target target_;
  Settings settings_;
  std::vector<Sweep> sweeps_;
  std::unique_ptr<Machine> machine_;  // null unless anything runs
  std::optional<CsvWriter> output_;
  std::optional<JunitWriter> junit_;
  std::chrono::steady_clock::time_point last_row_ = std::chrono::steady_clock::now();
  Precompiler precompiler_;
  std::map<std::string, Precompiler::Built> built_;  // by name; blank for those that NVRTC did not see
  ExitCode exit_code_;
};

}  // namespace

int profile_command(const Flags& flags) { return Profiler(flags, Sweep(flags.problem, flags.choice)).run(); }

}  // namespace raddle::detail::cli
