// The device that a command works for, and the plans that the library makes there.
#pragma once

#include "cli/input/sweep.hpp"
#include "cli/measure/machine.hpp"
#include "cli/workload/views.hpp"

namespace raddle::detail::cli {

/// One way to run a workload: the options that ask for it, and what the library makes of them.
struct Run {
  Options options;
  Plans plans{};                               // none if the workload could not be planned
  std::shared_ptr<const Assembly> assembly{};  // of a GEMM
  std::size_t launches = 0;
  std::size_t workspace_bytes = 0;
  std::string kernel{};  // a GEMM's main one, "none" if D is empty, or "cpu"; for other operations, as "3 launches"
  Schedule schedule{};   // of that kernel

  /// Null if there is no such kernel.
  [[nodiscard]] const GemmLaunch* gemm_launch() const {
    return assembly && assembly->gemm ? &*assembly->gemm : nullptr;
  }
  /// Whether the choice comes from the tuning file.
  [[nodiscard]] bool is_tuned() const { return assembly && assembly->preferences != preferences_of(options); }
  /// The kernel and its schedule, for people.
  [[nodiscard]] std::string label() const {
    if (!assembly || !assembly->choice) return kernel;
    return fmt::format("{} {}/{} {}/{}", kernel, name_of(schedule.split), schedule.slices, name_of(schedule.raster),
                       schedule.raster_group);
  }
};

struct Target {
  /// `auto` is the GPU if there is one, else the CPU. Prints which device it is. `narrows` is as Choice's; if it
  /// rules out the CPU, `auto` may turn to the simulator.
  static Target for_running(const Flags& flags, bool narrows, bool may_simulate = false);
  /// `auto` is a typical card of --arch, else the GPU, else (saying so on stderr) a typical sm_90.
  static Target for_planning(const Flags& flags, bool narrows = false);

  /// Throws UsageError for the cpu back end, which `command` cannot serve.
  [[nodiscard]] const Gpu& require_gpu(std::string_view command) const;

  /// Throws Error if the library refuses the workload.
  void check(const Workload& workload) const;

  /// The planner's candidates that match any of the patterns, fastest first. Throws Error (no_kernel) if none does.
  [[nodiscard]] std::vector<Candidate> matching(const Workload& workload, const Choice& choice) const;

  /// What the library does when it is left to choose or, given patterns, the fastest match.
  [[nodiscard]] Run best_run(const Workload& workload, const Choice& choice) const;
  [[nodiscard]] Run forced_run(const Workload& workload, const Choice& choice, const Candidate& candidate) const;
  /// The library's pick or, if the choice selects kernels, each of those at its best schedule that passes the filters.
  /// Throws Error (no_kernel), with the reason, if there is none.
  [[nodiscard]] std::vector<Run> selected_runs(const Workload& workload, const Choice& choice) const;

  /// Finds the stages that the names of CUTLASS kernels leave automatic, which depend on the GPU.
  void settle_stages(std::vector<Sweep>& sweeps) const;

  /// For a GPU, compiles the runs' kernels and those that verify them. Gives the message of one that fails.
  std::optional<std::string> build(std::span<const Run> runs) const;

  Device device;
  int arch = 0;
  const Gpu* gpu = nullptr;            // null for the cpu back end
  std::unique_ptr<Machine> machine{};  // null if it only plans
  std::string description{};           // of one that runs
};

}  // namespace raddle::detail::cli
