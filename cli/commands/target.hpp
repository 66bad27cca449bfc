// The device that a command works for, and the plans that the library makes there.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cli/input/flags.hpp"
#include "cli/measure/machine.hpp"
#include "cli/measure/precompile.hpp"
#include "raddle/error.hpp"
#include "src/internal/host.hpp"

namespace raddle::detail::cli {

/// One way to run a workload: the options that ask for it, and what the library makes of them.
struct Run {
  Options options;
  std::shared_ptr<const Assembly> assembly;
  std::shared_ptr<const Plan> plan;

  /// The multiplying kernel's name; "cpu" on that device, and "none" if D is empty.
  [[nodiscard]] std::string kernel() const;
  /// That kernel's launch; null if there is none.
  [[nodiscard]] const GemmLaunch* gemm_launch() const;
  /// All zeros and `automatic` if there is no kernel.
  [[nodiscard]] Schedule schedule() const;
  /// Whether the choice comes from the tuning file.
  [[nodiscard]] bool is_tuned() const;
  /// The kernel and its schedule, for people.
  [[nodiscard]] std::string label() const;
};

class Target {
 public:
  /// `auto` is the GPU if there is one, else the CPU. Prints which device it is. `narrows` is as Choice's; if it
  /// rules out the CPU, `auto` may turn to the simulator.
  static Target for_running(const DeviceFlags& flags, bool narrows, bool may_simulate = false);
  /// `auto` is a typical card of --arch, else the GPU, else (saying so on stderr) a typical sm_90.
  static Target for_planning(const DeviceFlags& flags, bool narrows = false);

  [[nodiscard]] Device device() const { return device_; }
  /// For Options::arch.
  [[nodiscard]] int arch() const { return arch_; }
  /// Sentences on a device that runs.
  [[nodiscard]] const std::string& description() const { return description_; }
  /// Null for the cpu back end.
  [[nodiscard]] const Gpu* gpu() const { return gpu_; }
  /// Throws UsageError for the cpu back end, which `command` cannot serve.
  [[nodiscard]] const Gpu& require_gpu(std::string_view command) const;
  [[nodiscard]] std::unique_ptr<Machine> make_machine(Filling filling = Filling::in_place) const;

  /// Throws Error if the library refuses the workload.
  [[nodiscard]] Problem problem(const Workload& workload) const;

  /// The planner's candidates that match any of the patterns, fastest first. Throws Error (no_kernel) if none does.
  [[nodiscard]] std::vector<Candidate> matching(const Workload& workload, const Choice& choice) const;

  /// What the library does when it is left to choose or, given patterns, the fastest match.
  [[nodiscard]] Run best_run(const Workload& workload, const Choice& choice) const;
  [[nodiscard]] Run forced_run(const Workload& workload, const Choice& choice, const Candidate& candidate) const;

  /// On a GPU, adds the run's kernels and those that verify it.
  void add_kernels(Precompiler& precompiler, const Run& run) const;

 private:
  Target(Device device, int arch, const Gpu* gpu) : device_(device), arch_(arch), gpu_(gpu) {}

  [[nodiscard]] Run plan_run(const Workload& workload, Options options) const;

  Device device_;
  int arch_;
  const Gpu* gpu_;
  std::string description_;
};

/// Whether the error says only that the kernel or schedule asked for cannot run this problem.
inline bool is_no_match(const Error& error) { return error.kind() == Error::Kind::no_kernel; }

}  // namespace raddle::detail::cli
