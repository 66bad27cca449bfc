#include "cli/commands/commands.hpp"
#include "cli/commands/profile_files.hpp"
#include "cli/commands/selection.hpp"
#include "cli/commands/settings.hpp"
#include "cli/measure/call_operands.hpp"

namespace raddle::detail::cli {
namespace {

struct ProfileRow {
  std::size_t problem = 0;  // counted from 1
  const Flags& flags;       // of its sweep
  Workload workload;
  Choice choice;
  Run run{};
  Outcome outcome{};
  std::optional<Timing> timing{};
  std::optional<Timing> copy_timing{};  // beside a move
};

Figure microseconds_of(const std::optional<Timing>& timing) {
  return timing ? Figure(timing->microseconds) : std::nullopt;
}

std::string problem_text(const Workload& workload) {
  std::string text = fmt::format("{}, A {}", shape_text(workload), tensor_text(workload.a, workload.tf32));
  if (!workload.is_gemm()) text = fmt::format("{} {}", operation_text(workload), text);
  if (!workload.is_move()) text += ", B " + b_text(workload);
  if (workload.operation->takes("--D")) text += ", D " + tensor_text(workload.d);
  if (workload.operation->takes("--block")) text += ", blocks of " + block_text(workload.block);
  const std::optional<PackedLayout> layout = weight_layout(workload);
  if (layout) text += fmt::format(", groups of {}{}", layout->group_size, layout->has_zeros ? " with zero points" : "");
  return text;
}

std::string speed_text(const ProfileRow& row, Device device) {
  if (!row.timing) return "";
  const auto [microseconds, deviation, calls] = *row.timing;
  const double rate = gigabytes_a_second(row.workload, microseconds);
  if (row.copy_timing && rate > 0) {
    const double copy = gigabytes_a_second(plain_copy(row.workload), row.copy_timing->microseconds);
    return fmt::format(" {:9.2f} us {:7.4g} GB/s, {:3.0f}% of a plain copy's {:.4g}", microseconds, rate,
                       100 * rate / copy, copy);
  }
  const std::string spread = deviation ? fmt::format(" +-{:.1f}%", 100 * *deviation / microseconds) : "";
  if (device.kind != Device::Kind::cuda) return fmt::format(" {:10.3f} ms host time{}", microseconds / 1000, spread);
  return fmt::format(" {:9.2f} us{:<8} {:6.1f} TFLOP/s {:5.0f} GB/s", microseconds, spread,
                     teraflops(row.workload, microseconds), rate);
}

class Profiler {
 public:
  explicit Profiler(const Flags& flags)
      : requests_(read_requests(flags)),
        mode_(parse_mode(flags)),
        target_(launches(mode_) ? Target::for_running(flags, narrows(requests_), true)
                                : Target::for_planning(flags, narrows(requests_))),
        settings_(flags, target_.device()) {
    report_unused_flags(flags, target_.device());
    settle_cutlass_kernels(requests_, target_);
    // A trace shows no kernels but the call's.
    if (launches(mode_)) machine_ = target_.make_machine(mode_ == Mode::trace ? Filling::from_host : Filling::in_place);
    require_a_valid_problem();
    std::vector<NamedFile> inputs;
    for (const Request& request : requests_) {
      inputs.push_back({"--problem-sizes-file", request.sweeps[0].flags()["--problem-sizes-file"]});
      problems_ += request.size;
    }
    files_.emplace(flags, requests_[0].sweeps[0][0], std::move(inputs));
  }

  int run() {
    Progress progress(problems_, "problems");
    for (std::size_t number = 1; const Request& request : requests_) {
      for (std::size_t index = 0; index < request.size; ++index, ++number) {
        for (const Sweep& sweep : request.sweeps) {
          if (index < sweep.size()) profile({number, sweep.flags(), sweep[index], sweep.choice(index)});
        }
        progress.advance();
      }
    }
    return exit_code_.value();
  }

 private:
  /// Types that the library refuses must not cost an old output file.
  void require_a_valid_problem() const {
    std::exception_ptr refusal;
    for (const Request& request : requests_) {
      for (const Sweep& sweep : request.sweeps) {
        for (const std::size_t index : sweep.corners(false)) {
          try {
            return target_.check(sweep[index]);
          } catch (const Error&) {
            if (!refusal) refusal = std::current_exception();
          }
        }
      }
    }
    std::rethrow_exception(refusal);
  }

  void profile(ProfileRow row) {
    if (settings_.verbose) say("Problem {}: {}", row.problem, problem_text(row.workload));
    std::vector<Run> runs;
    try {
      runs = selected_runs(target_, row.workload, row.choice);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::unavailable) throw;
      row.outcome = outcome_of(error);
      return report(row);
    }
    build(runs);

    const std::size_t workspace_bytes = std::ranges::max(runs, {}, &Run::workspace_bytes).workspace_bytes();
    std::unique_ptr<Sets> operands;
    Progress progress(runs.size(), "kernels");
    for (const Run& run : runs) {
      row.run = run;
      row.timing.reset();
      if (const auto failure = precompiler_.failure(run.plans)) {
        row.outcome = {Disposition::failed, *failure};
      } else if (!launches(mode_)) {
        row.outcome = {Disposition::not_run};
      } else {
        if (settings_.announce) say("  running {}", run.label());
        row.outcome = attempt(*machine_, run.label(), [&] {
          if (!operands) operands = make_operands(*machine_, row.workload, workspace_bytes, settings_.verify);
          const Verdict mismatch = settings_.measure(*operands, operands->launch(run.options), row.timing);
          return mismatch || !row.workload.is_move() || !settings_.time ? mismatch : measure_plain_copy(row);
        });
        const bool verified = settings_.verify && has_reference(row.workload, target_.device());
        if (row.outcome.good() && !verified) row.outcome.disposition = Disposition::not_verified;
      }
      report(row);
      progress.advance();
    }
  }

  Verdict measure_plain_copy(ProfileRow& row) const {
    const Workload copy = plain_copy(row.workload);
    const Run run = target_.best_run(copy, row.choice);
    const CallOperands operands(*machine_, copy, run.workspace_bytes(), settings_.verify);
    return settings_.measure(operands, operands.launch(run.options), row.copy_timing);
  }

  void build(const std::vector<Run>& runs) {
    if (mode_ == Mode::enumerate || target_.device().kind != Device::Kind::cuda) return;
    for (const Run& run : runs)
      launches(mode_) ? target_.add_kernels(precompiler_, run.plans) : precompiler_.add(run.plans);
    precompiler_.build();
  }

  [[nodiscard]] Cells cells_of(const ProfileRow& row) const {
    const Choice& choice = row.choice;
    const double copy_microseconds = microseconds_of(row.copy_timing).value_or(NAN);
    Cells cells{{"Problem", row.problem},
                {"Provider", "raddle"},
                {"runtime_input_datatype_a", "invalid"},
                {"runtime_input_datatype_b", "invalid"},
                {"enable_sm90_mixed_dtype_shuffle_test", false},
                {"problem-sizes", row.flags["--problem-sizes"]},
                {"problem-sizes-file", row.flags["--problem-sizes-file"]},
                {"dist", row.flags["--dist"]},
                {"sm_limit", choice.options.sm_limit},
                {"batch_invariant", choice.options.batch_invariant},
                {"iterations", row.timing ? Text(row.timing->calls) : Text()},
                {"runtime_stddev", row.timing ? row.timing->deviation.value_or(NAN) / 1000 : NAN},
                {"copy_us", copy_microseconds},
                {"copy_gbps", row.copy_timing ? gigabytes_a_second(plain_copy(row.workload), copy_microseconds) : NAN}};
    if (row.run.plans.empty()) {
      // A skipped row has what was asked for, so that it can be run again.
      cells["Operation"] = joined(choice.kernels, ",");
      for (const Filter& filter : choice.filters) cells[filter.column] = filter.text;
      cells.merge(schedule_cells(choice.options.schedule));
    } else if (const int registers = precompiler_.diagnosis(row.run.kernel()).registers; registers > 0) {
      cells["registers"] = registers;
    }
    return std::move(cells) | workload_cells(row.workload) | run_cells(row.run) |
           result_cells(row.workload, target_.device(), row.outcome, microseconds_of(row.timing));
  }

  void report(const ProfileRow& row) {
    const Workload& workload = row.workload;
    const std::string what = row.run.assembly     ? row.run.label()
                             : workload.is_gemm() ? shape_text(workload)
                                                  : problem_text(workload);
    files_->write(fmt::format("Problem {}: {}", row.problem, what), row.outcome, cells_of(row));
    if (settings_.verbose) {
      say("  {}{}  {}", disposition_name(row.outcome.disposition), speed_text(row, target_.device()),
          row.run.plans.empty() ? what : row.run.label());
    }
    exit_code_.count(what, row.outcome);
  }

  std::vector<Request> requests_;
  std::size_t problems_ = 0;
  Mode mode_;
  Target target_;
  ProfileSettings settings_;
  std::unique_ptr<Machine> machine_;  // null unless anything runs
  std::optional<ProfileFiles> files_;
  Precompiler precompiler_;
  ExitCode exit_code_;
};

}  // namespace

int profile_command(const Flags& flags) {
  return flags.boolean("--device-info") ? describe_devices(flags) : Profiler(flags).run();
}

}  // namespace raddle::detail::cli
