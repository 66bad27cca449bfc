#include "cli/commands/commands.hpp"
#include "cli/commands/profile_files.hpp"
#include "cli/commands/profile_settings.hpp"
#include "cli/measure/precompile.hpp"

namespace raddle::detail::cli {
namespace {

struct ProfileRow {
  std::size_t problem = 0;  // counted from 1
  const Flags& flags;       // of its sweep
  Workload workload;
  Choice choice;
  Run run{};
  Outcome outcome{};
  Timing timing{};
  Timing copy_timing{};  // beside a move

  [[nodiscard]] double copy_rate() const {
    return workload.is_move() ? gigabytes_a_second(plain_copy(workload), copy_timing.microseconds) : NAN;
  }
};

std::string problem_text(const Workload& workload) {
  std::string text = fmt::format("{}, A {}", shape_text(workload), tensor_text(workload.a, workload.tf32));
  if (!workload.is_gemm()) text = fmt::format("{} {}", operation_text(workload), text);
  if (!workload.is_move()) text += ", B " + b_text(workload);
  if (workload.operation->takes("--D")) text += ", D " + tensor_text(workload.d);
  if (workload.operation->takes("--block")) text += ", blocks of " + block_text(workload.block);
  if (workload.packing) text += fmt::format(", groups of {}", weight_layout(workload).group_size);
  return workload.packing && workload.packing->has_zeros ? text + " with zero points" : text;
}

std::string speed_text(const ProfileRow& row, Device device) {
  const auto [microseconds, deviation, calls] = row.timing;
  if (calls == 0) return "";
  const double rate = gigabytes_a_second(row.workload, microseconds);
  if (const double copy = row.copy_rate(); copy > 0) {
    return fmt::format(" {:9.2f} us {:7.4g} GB/s, {:3.0f}% of a plain copy's {:.4g}", microseconds, rate,
                       100 * rate / copy, copy);
  }
  const std::string spread = std::isnan(deviation) ? "" : fmt::format(" +-{:.1f}%", 100 * deviation / microseconds);
  if (device.kind != Device::Kind::cuda) return fmt::format(" {:10.3f} ms host time{}", microseconds / 1000, spread);
  return fmt::format(" {:9.2f} us{:<8} {:6.1f} TFLOP/s {:5.0f} GB/s", microseconds, spread,
                     teraflops(row.workload, microseconds), rate);
}

/// Types that the library refuses must not cost an old output file.
void require_a_valid_problem(const std::vector<Sweep>& sweeps, const Target& target) {
  std::exception_ptr refusal;
  for (const Sweep& sweep : sweeps) {
    for (const std::size_t index : sweep.corners(false)) {
      try {
        return target.check(sweep[index]);
      } catch (const Error&) {
        if (!refusal) refusal = std::current_exception();
      }
    }
  }
  std::rethrow_exception(refusal);
}

struct Profiler {
  const Flags& flags;
  const Target& target;
  ProfileFiles& files;
  ProfileSettings settings;
  bool verbose;
  bool announces;
  bool compiles = parse_mode(flags) != Mode::enumerate && target.device.kind == Device::Kind::cuda;
  ExitCode exit_code{};

  void profile(ProfileRow row) {
    if (verbose) say("Problem {}: {}", row.problem, problem_text(row.workload));
    std::vector<Run> runs;
    try {
      runs = target.selected_runs(row.workload, row.choice);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::unavailable) throw;
      // A skipped row has what was asked for, so that it can be run again.
      row.run = {.options = {}, .kernel = joined(row.choice.kernels, ","), .schedule = row.choice.options.schedule};
      row.outcome = Outcome::of(error);
      return report(row);
    }
    const bool all_compile = !compiles || !target.build(runs);
    const std::size_t workspace_bytes = std::ranges::max(runs, {}, &Run::workspace_bytes).workspace_bytes;
    std::optional<Operands> operands;
    for (Progress progress(runs.size(), "kernels"); const Run& run : runs) {
      row.run = run;
      row.timing = {};
      const auto failure = all_compile ? std::nullopt : target.build({&run, 1});
      row.outcome = {failure ? Disposition::failed : Disposition::not_run, failure.value_or("")};
      if (target.machine && !failure) {
        if (announces) say("  running {}", run.label());
        row.outcome = attempt(*target.machine, run.label(), [&] {
          if (!operands) operands.emplace(*target.machine, row.workload, workspace_bytes, settings.verify);
          const Verdict mismatch = settings.measure(*operands, operands->launch(run.options), row.timing);
          return mismatch || !row.workload.is_move() || !settings.time ? mismatch : measure_plain_copy(row);
        });
        const bool verified = settings.verify && has_reference(row.workload, target.device);
        if (row.outcome.good() && !verified) row.outcome.disposition = Disposition::not_verified;
      }
      report(row);
      progress.advance();
    }
  }

  Verdict measure_plain_copy(ProfileRow& row) const {
    const Run run = target.best_run(plain_copy(row.workload), row.choice);
    const Operands operands(*target.machine, plain_copy(row.workload), run.workspace_bytes, settings.verify);
    return settings.measure(operands, operands.launch(run.options), row.copy_timing);
  }

  void report(const ProfileRow& row) {
    Cells cells{{"Problem", row.problem},
                {"Provider", "raddle"},
                {"runtime_input_datatype_a", "invalid"},
                {"runtime_input_datatype_b", "invalid"},
                {"enable_sm90_mixed_dtype_shuffle_test", false},
                {"problem-sizes", row.flags["--problem-sizes"]},
                {"problem-sizes-file", row.flags["--problem-sizes-file"]},
                {"dist", row.flags["--dist"]},
                {"sm_limit", row.choice.options.sm_limit},
                {"batch_invariant", row.choice.options.batch_invariant},
                {"iterations", row.timing.calls > 0 ? Text(row.timing.calls) : Text()},
                {"runtime_stddev", row.timing.deviation / 1000},
                {"copy_us", row.copy_timing.microseconds},
                {"copy_gbps", row.copy_rate()}};
    for (const Filter& filter : row.choice.filters) cells[filter.column] = row.run.plans.empty() ? filter.text : "";
    if (const GemmLaunch* step = row.run.gemm_launch(); compiles && step != nullptr) {
      if (const int count = precompile({kernel_of(step->kernel).source})[0].registers; count > 0)
        cells["registers"] = count;
    }
    const Workload& workload = row.workload;
    const std::string what = row.run.assembly     ? row.run.label()
                             : workload.is_gemm() ? shape_text(workload)
                                                  : problem_text(workload);
    files.write(fmt::format("Problem {}: {}", row.problem, what), row.outcome,
                std::move(cells) | row_cells(workload, row.run, target.device, row.outcome, row.timing.microseconds));
    if (verbose)
      say("  {}{}  {}", row.outcome.name(), speed_text(row, target.device),
          row.run.plans.empty() ? what : row.run.label());
    exit_code.count(what, row.outcome);
  }
};

}  // namespace

int profile_command(const Flags& flags) {
  if (flags.boolean("--device-info")) return describe_devices(flags);
  const bool launches = parse_mode(flags) == Mode::profile || parse_mode(flags) == Mode::trace;
  std::vector<Sweep> sweeps = read_sweeps(flags);
  const bool narrows = std::ranges::any_of(sweeps, &Sweep::narrows);
  const Target target = launches ? Target::for_running(flags, narrows, true) : Target::for_planning(flags, narrows);
  const ProfileSettings settings(flags, target.device);
  const bool verbose = flags.boolean("--verbose", true);
  const bool announces = flags.boolean("--print-kernel-before-running");
  target.settle_stages(sweeps);
  require_a_valid_problem(sweeps, target);
  std::vector<NamedFile> inputs{{"--kernels-file", flags["--kernels-file"]},
                                {"--testlist-file", flags["--testlist-file"]},
                                {"--problem-sizes-file", flags["--problem-sizes-file"]}};
  std::size_t problems = 0;
  for (const Sweep& sweep : sweeps) {
    inputs.push_back({"--problem-sizes-file", sweep.flags["--problem-sizes-file"]});
    problems += sweep.size;
  }
  ProfileFiles files(flags, sweeps[0][0], std::move(inputs));
  Profiler profiler{flags, target, files, settings, verbose, announces};
  Progress progress(problems, "problems");
  for_each_problem(sweeps, [&](const Sweep& sweep, std::size_t index) {
    profiler.profile({sweep.first_number + index, sweep.flags, sweep[index], sweep.choice_at(index)});
    progress.advance();
  });
  return profiler.exit_code.value;
}

}  // namespace raddle::detail::cli
