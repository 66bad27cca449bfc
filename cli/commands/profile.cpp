#include <algorithm>
#include <set>

#include "cli/commands/commands.hpp"
#include "cli/commands/profile_columns.hpp"
#include "cli/input/text.hpp"
#include "cli/measure/timing.hpp"
#include "src/plan/names.hpp"
#include "src/plan/small_file.hpp"

namespace raddle::detail::cli {
namespace {

struct Settings {
  Settings(const Flags& flags, Device device)
      : verify(parse_boolean("--verification-enabled", flags.verification_enabled, true)),
        time(parse_boolean("--profiling-enabled", flags.profiling_enabled, true)),
        announce(parse_boolean("--print-kernel-before-running", flags.print_kernel_before_running, false)) {
    const bool gpu = device.kind == Device::Kind::cuda;
    const int host_iterations = device == Device::sim() ? 1 : 3;
    warmup = parse_integer("--warmup-iterations", flags.warmup_iterations, 0, gpu ? 10 : 0);
    iterations = parse_integer("--profiling-iterations", flags.profiling_iterations, 0, gpu ? 100 : host_iterations);
  }

  bool verify;
  bool time;
  bool announce;
  i64 warmup = 0;
  i64 iterations = 0;  // 0 times for a fixed duration
};

constexpr double kDefaultDurationMicroseconds = 10'000;

/// Counts are rounded up to whole replays.
double time_calls(Machine& machine, Contender contender, const Settings& settings) {
  for (i64 done = 0; done < settings.warmup; done += contender.calls) contender.replay();
  if (settings.iterations == 0) {
    contender.fit_window(kDefaultDurationMicroseconds);
  } else {
    contender.replays = static_cast<int>(ceil_div<i64>(settings.iterations, contender.calls));
  }
  std::vector<Work> windows{[&] { contender.run_window(); }};
  if (machine.is_gpu()) windows.insert(windows.begin(), contender.replay);  // so that the queue is full from the start
  return machine.time(windows).back() / contender.calls / contender.replays;
}

class Profiler {
 public:
  explicit Profiler(const Flags& flags)
      : problem_flags_(flags.problem),
        sweep_(flags.problem),
        choice_(parse_choice(flags.choice)),
        target_(Target::for_running(flags.device, choice_)),
        settings_(flags, target_.device()),
        machine_(target_.make_machine()) {
    const Workload first = sweep_[0];
    static_cast<void>(target_.problem(first));  // types that the library refuses must not cost an old output file
    const std::string path = profile_path(flags.output, first);
    if (same_file(path, flags.problem.problem_sizes_file)) {
      throw UsageError("--output leads to {}, which is the --problem-sizes-file itself", path);
    }
    output_.emplace("--output", path, profile_columns({.workload = first, .device = {}, .run = {}, .outcome = {}}, {}));
  }

  int run() {
    for (std::size_t index = 0; index < sweep_.size(); ++index) {
      profile({.problem = index + 1,
               .workload = sweep_[index],
               .device = target_.device(),
               .run = {choice_.options, nullptr},
               .outcome = {}});
    }
    return exit_code_.value();
  }

 private:
  /// The library's pick, or each matching kernel at its best schedule.
  [[nodiscard]] std::vector<Run> runs_for(const Workload& workload) const {
    std::vector<Run> runs;
    if (!choice_.kernels.empty()) {
      std::set<std::string> seen;
      for (const Candidate& candidate : target_.matching(workload, choice_)) {
        if (!seen.insert(kernel_name(candidate.kernel)).second) continue;
        runs.push_back(target_.forced_run(workload, choice_, candidate));
      }
    }
    if (runs.empty()) runs.push_back(target_.best_run(workload, choice_));
    return runs;
  }

  void profile(ProfileRow row) {
    const Workload& workload = row.workload;
    say("Problem {}: {}, A {}, B {}, D {}", row.problem, shape_text(workload), tensor_text(workload.a, workload.tf32),
        tensor_text(workload.b, workload.tf32), tensor_text(workload.d));
    std::vector<Run> runs;
    try {
      runs = runs_for(workload);
    } catch (const Error& error) {
      if (!is_no_match(error)) throw;
      row.outcome = {Disposition::not_supported, error.what()};
      return report(row);
    }

    std::size_t workspace_bytes = 0;
    for (const Run& run : runs) {
      workspace_bytes = std::max(workspace_bytes, run.steps->workspace_bytes);
      target_.add_kernels(precompiler_, run);
    }
    precompiler_.build();  // a kernel that does not compile fails in its own row

    std::optional<Operands> operands;
    for (const Run& run : runs) {
      row.run = run;
      row.microseconds.reset();
      if (settings_.announce) say("  running {}", run.label());
      row.outcome = attempt(*machine_, run.label(), [&] {
        if (!operands) operands.emplace(*machine_, workload, workspace_bytes, settings_.verify);
        return measure(*operands, row);
      });
      if (row.outcome.good() && !settings_.verify) row.outcome.disposition = Disposition::not_verified;
      report(row);
    }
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
    if (settings_.time) row.microseconds = time_calls(*machine_, contender, settings_);
    return std::nullopt;
  }

  void report(const ProfileRow& row) {
    output_->write(profile_columns(row, problem_flags_));
    const std::string what = row.run.steps ? row.run.label() : shape_text(row.workload);
    std::string speed;
    if (row.microseconds && machine_->is_gpu()) {
      speed =
          fmt::format(" {:9.2f} us {:6.1f} TFLOP/s {:5.0f} GB/s", *row.microseconds,
                      teraflops(row.workload, *row.microseconds), gigabytes_a_second(row.workload, *row.microseconds));
    } else if (row.microseconds) {
      speed = fmt::format(" {:10.3f} ms host time", *row.microseconds / 1000);
    }
    say("  {}{}  {}", disposition_name(row.outcome.disposition), speed, what);
    exit_code_.count(what, row.outcome);
  }

  ProblemFlags problem_flags_;
  Sweep sweep_;
  Choice choice_;
  Target target_;
  Settings settings_;
  std::unique_ptr<Machine> machine_;
  std::optional<CsvWriter> output_;
  Precompiler precompiler_;
  ExitCode exit_code_;
};

}  // namespace

int profile_command(const Flags& flags) { return Profiler(flags).run(); }

}  // namespace raddle::detail::cli
