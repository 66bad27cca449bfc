#include <algorithm>
#include <exception>
#include <map>

#include "cli/commands/commands.hpp"
#include "cli/commands/profile_columns.hpp"
#include "cli/commands/profile_files.hpp"
#include "cli/commands/profile_settings.hpp"
#include "cli/commands/requests.hpp"
#include "cli/commands/selection.hpp"
#include "cli/input/moves.hpp"
#include "cli/measure/operands.hpp"
#include "cli/output/progress.hpp"
#include "cli/text/text.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {
namespace {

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

std::string packing_text(const Workload& workload) {
  const std::optional<PackedLayout> layout = weight_layout(workload);
  if (!layout) return "";
  return fmt::format(", groups of {}{}", layout->group_size, layout->has_zeros ? " with zero points" : "");
}

class Profiler {
 public:
  Profiler(const Flags& flags, const Requests& requests)
      : mode_(parse_mode(flags.mode)),
        target_(launches(mode_) ? Target::for_running(flags.device, requests.narrows(), true)
                                : Target::for_planning(flags.device, requests.narrows())),
        settings_(flags, target_.device()),
        requests_(requests.on(target_)),
        machine_(launches(mode_) ? target_.make_machine(filling_for(mode_)) : nullptr) {
    require_a_valid_problem();
    const ProfileRow blank{.workload = requests_.front().sweeps.front()[0], .device = {}};
    std::vector<NamedFile> inputs;
    inputs.reserve(requests_.size());
    for (const Request& request : requests_)
      inputs.push_back({"--problem-sizes-file", request.flags.problem_sizes_file});
    files_.emplace(flags, operation_name(blank.workload), profile_columns(blank, {}), std::move(inputs));
  }

  int run() {
    std::size_t problems = 0;
    for (const Request& request : requests_) problems += request.size();
    Progress progress(problems, "problems");
    std::size_t number = 0;
    for (const Request& request : requests_) {
      for (std::size_t index = 0, size = request.size(); index < size; ++index) {
        ++number;
        for (const Sweep& sweep : request.sweeps) {
          if (index < sweep.size())
            profile({number, sweep[index], target_.device(), sweep.choice(index)}, request.flags);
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
        for (const std::size_t index : sweep.firsts_of_types()) {
          try {
            static_cast<void>(target_.problem(sweep[index]));
            return;
          } catch (const Error&) {
            if (!refusal) refusal = std::current_exception();
          }
        }
      }
    }
    std::rethrow_exception(refusal);
  }

  void profile(ProfileRow row, const ProblemFlags& flags) {
    const Workload& workload = row.workload;
    if (settings_.verbose) {
      say("Problem {}: {}, A {}, B {}, D {}{}", row.problem, shape_text(workload),
          tensor_text(workload.a, workload.tf32), b_text(workload), tensor_text(workload.d), packing_text(workload));
    }
    std::vector<Run> runs;
    try {
      runs = selected_runs(target_, workload, row.choice);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::unavailable) throw;
      row.outcome = outcome_of(error);
      return report(row, flags);
    }
    build(runs);

    std::size_t workspace_bytes = 0;
    for (const Run& run : runs) workspace_bytes = std::max(workspace_bytes, run.plan->workspace_bytes);
    std::optional<Operands> operands;
    Progress progress(runs.size(), "kernels");
    for (const Run& run : runs) {
      row.run = run;
      row.timing.reset();
      const Precompiler::Built& built = built_[run.kernel()];
      row.registers = built.diagnosis.registers;
      if (!built.compiled()) {
        row.outcome = {Disposition::failed, built.diagnosis.faults.front()};
      } else if (!launches(mode_)) {
        row.outcome = {Disposition::not_run};
      } else {
        if (settings_.announce) say("  running {}", run.label());
        row.outcome = attempt(*machine_, run.label(), [&] {
          if (!operands) operands.emplace(*machine_, workload, workspace_bytes, settings_.verify);
          const auto check = [&](const Work& work, SetRange sets) { return operands->verify(work, sets); };
          return settings_.measure(*operands, operands->gemm(run.options), check, row.timing);
        });
        if (row.outcome.good() && !settings_.verify) row.outcome.disposition = Disposition::not_verified;
      }
      report(row, flags);
      progress.advance();
    }
  }

  void build(const std::vector<Run>& runs) {
    if (mode_ == Mode::enumerate || target_.device().kind != Device::Kind::cuda) return;
    for (const Run& run : runs) {
      if (launches(mode_)) target_.add_kernels(precompiler_, run);
      if (const GemmLaunch* step = run.gemm_launch()) precompiler_.add(step->kernel);
    }
    for (const Precompiler::Built& kernel : precompiler_.build()) built_[kernel.name] = kernel;
  }

  void report(const ProfileRow& row, const ProblemFlags& flags) {
    const std::string what = row.run.assembly ? row.run.label() : shape_text(row.workload);
    files_->write(row.problem, what, row.outcome, profile_columns(row, flags));
    if (settings_.verbose) say("  {}{}  {}", disposition_name(row.outcome.disposition), speed_text(row), what);
    exit_code_.count(what, row.outcome);
  }

  Mode mode_;
  Target target_;
  ProfileSettings settings_;
  std::vector<Request> requests_;
  std::unique_ptr<Machine> machine_;  // null unless anything runs
  std::optional<ProfileFiles> files_;
  Precompiler precompiler_;
  std::map<std::string, Precompiler::Built> built_;  // by name; blank for those that NVRTC did not see
  ExitCode exit_code_;
};

}  // namespace

int profile_command(const Flags& flags) {
  if (parse_boolean("--device-info", flags.device_info, false)) return describe_devices(flags.device);
  if (is_move(flags.problem)) return profile_moves(flags);
  return Profiler(flags, Requests(flags)).run();
}

}  // namespace raddle::detail::cli
